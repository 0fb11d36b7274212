# @package _global_
# Camera against rays at hide and seek. A run trains both roles, and then its hiders meet the other runs' seekers.
defaults:
  - override /env: arena/hide_and_seek
  - override /encoder: simple_standardized
  - override /trainer: poca

behaviors: {Hider: {}, Seeker: {}}
env:
  num_worlds: 64
  camera: {height: 20, width: 28}
budget:
  steps: 1000000  # for each behaviour
trainer:
  buffer_size: 8192
  batch_size: 512
study:
  name: hide_and_seek
  arms: [rays, camera]
