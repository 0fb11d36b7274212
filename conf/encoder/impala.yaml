_target_: visenc.encoders.Impala
multiplier: 1  # of the channels 16, 32, 32
pooling: flatten  # or average, spatial_softmax
