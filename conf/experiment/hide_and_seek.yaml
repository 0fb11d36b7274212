# @package _global_
# Camera against rays at hide and seek. A run trains both roles, and then its hiders meet the other runs' seekers.
defaults:
  - override /env: arena/hide_and_seek
  - override /encoder: simple_standardized

behaviors: {Hider: {}, Seeker: {}}
env:
  camera: {height: 20, width: 28}
budget:
  steps: 2000000  # for each behaviour
network:
  normalize: true
trainer:
  buffer_size: 8192
  batch_size: 1024
  learning_rate: 3.0e-3
  beta: 0.003
study:
  name: hide_and_seek
  arms: [rays, camera]
