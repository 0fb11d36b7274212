# `simple`, with each frame brought to mean 0 and deviation 1. The presets with small or dark frames use it.
_target_: visenc.encoders.Simple
standardize: true
