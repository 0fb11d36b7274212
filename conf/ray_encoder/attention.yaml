_target_: visenc.encoders.RayAttention
channels: 32
num_layers: 1
heads: 2
tags: one_hot  # or id, embedding
embedding_size: 8
