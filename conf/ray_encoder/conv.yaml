_target_: visenc.encoders.RayConv
channels: 16
num_layers: 2
tags: one_hot  # or id, embedding
embedding_size: 8
