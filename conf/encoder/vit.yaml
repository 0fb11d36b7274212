_target_: visenc.encoders.ViT
patch: 8  # pixels
channels: 64
num_layers: 2
heads: 4
pooling: flatten  # or average, spatial_softmax
