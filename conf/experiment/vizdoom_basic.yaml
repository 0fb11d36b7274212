# @package _global_
# ViZDoom's basic scenario from pixels alone. Needs the vizdoom extra.
defaults:
  - override /env: gymnasium
  - override /arm: camera
  - override /encoder: simple_standardized  # the monster is a few dark pixels

env:
  id: vizdoom.gymnasium_wrapper:VizdoomBasic-v1
  name: VizdoomBasic-v1
  kwargs:
    frame_skip: 4
  num_envs: 8
  resize: [60, 80]
  reward_scale: 0.01
arm:
  optional: []  # not the ammunition count
budget:
  steps: 100000
trainer:
  buffer_size: 1024
study:
  name: vizdoom_basic
  arms: [camera]
