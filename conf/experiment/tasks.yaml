# @package _global_
# Camera against rays on the tasks with continuous actions, many kinds of object, and height.
env:
  num_worlds: 128
budget:
  steps: 600000
trainer:
  buffer_size: 4096
  batch_size: 512
study:
  name: tasks
  tasks: [arena/track, arena/switches, arena/ramp]
