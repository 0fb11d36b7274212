# @package _global_
# Camera against rays at hide and seek. A run trains both roles, and then its hiders meet the other runs' seekers.
defaults:
  - override /env: arena/hide_and_seek
  - override /encoder: simple_standardized

behaviors: {Hider: {}, Seeker: {}}
env:
  camera: {height: 20, width: 28}
budget:
  steps: 3000000  # for each behaviour
network:
  normalize: true
trainer:
  buffer_size: 16384
  batch_size: 2048
  learning_rate: 2.0e-3
  lambd: 0.9
  beta: 0.003
study:
  name: hide_and_seek
  arms: [rays, camera]
