# @package _global_
# Camera against rays where only a crew can move the blocks. There is no opponent, so returns give the verdict.
defaults:
  - override /env: arena/crew_push
  - override /encoder: simple_standardized
  - override /trainer: poca

env:
  num_worlds: 64
  camera: {height: 20, width: 28}
budget:
  steps: 1000000
trainer:
  buffer_size: 8192
  batch_size: 512
study:
  name: crew_push
