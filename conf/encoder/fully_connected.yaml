_target_: visenc.encoders.FullyConnected
standardize: false  # true gives each frame mean 0 and deviation 1, which helps in dark scenes
