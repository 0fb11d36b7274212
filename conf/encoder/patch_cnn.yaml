_target_: visenc.encoders.PatchCNN
patch: 4  # pixels
channels: 16
pooling: flatten  # or average, spatial_softmax
