# @package _global_
# Do curiosity and RND help where there is one sparse reward?
defaults:
  - override /env: arena/pyramids

env:
  num_worlds: 64
budget:
  steps: 245760
trainer:
  buffer_size: 4096
  batch_size: 512
study:
  name: exploration
  arms: [rays]
  sweep: ["aids=none,curiosity,rnd"]
  threshold: 0.8
