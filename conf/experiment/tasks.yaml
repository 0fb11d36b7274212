# @package _global_
# Camera against rays on the tasks with continuous actions, many kinds of object, and height.
budget:
  steps: 600000
trainer:
  buffer_size: 4096
  batch_size: 512
study:
  name: tasks
  tasks: [arena/track, arena/switches, arena/ramp]
