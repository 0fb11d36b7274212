# @package _global_
# Camera against rays at two-a-side soccer. Each learns by self-play, and then they play each other.
defaults:
  - override /env: arena/soccer
  - override /encoder: simple_standardized
  - override /trainer: poca
  - override /self_play: default

env:
  num_worlds: 64
  camera: {height: 20, width: 28}
budget:
  steps: 1000000
trainer:
  buffer_size: 8192
  batch_size: 512
study:
  name: soccer
  arms: [rays, camera]
