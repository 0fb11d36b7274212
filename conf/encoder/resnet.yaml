_target_: visenc.encoders.ResNet
standardize: false  # true gives each frame mean 0 and deviation 1, which helps in dark scenes
