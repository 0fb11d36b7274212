# @package _global_
# Camera against rays on the tasks with continuous actions, many kinds of object, and height.
defaults:
  - override /encoder: simple_standardized

env:
  camera: {height: 20, width: 28}
budget:
  steps: 600000
trainer:
  buffer_size: 4096
  batch_size: 512
study:
  name: tasks
  tasks: [arena/track, arena/switches, arena/ramp]
