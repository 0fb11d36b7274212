# From scratch, with GroupNorm.
_target_: visenc.encoders.TorchvisionResNet
depth: 34
weights: null
stages: 4  # cut after this one
frozen: false
size: null  # resize frames to this many pixels a side
pooling: flatten  # or average, spatial_softmax
