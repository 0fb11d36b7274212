_target_: visenc.encoders.MLP
num_layers: 1
