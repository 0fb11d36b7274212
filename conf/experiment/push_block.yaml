# @package _global_
# Camera against rays on Unity's PushBlock rules.
defaults:
  - override /env: arena/push_block
  - override /encoder: simple_standardized

env:
  num_worlds: 256
  camera: {height: 20, width: 28}
budget:
  steps: 2000000
trainer:
  # Chance earns one reward in about 100,000 steps. A rollout without any has only noise to learn from.
  advantage_floor: 0.2
  buffer_size: 8192
  batch_size: 512
study:
  name: push_block
