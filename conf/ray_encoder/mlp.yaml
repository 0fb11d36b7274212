_target_: visenc.encoders.RayMLP
num_layers: 1
tags: one_hot  # or id, embedding
embedding_size: 8
