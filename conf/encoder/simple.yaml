_target_: visenc.encoders.Simple
standardize: false  # true gives each frame mean 0 and deviation 1, which helps in dark scenes
