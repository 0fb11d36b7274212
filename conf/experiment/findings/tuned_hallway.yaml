# @package _global_
# findings/tuned_sensors on the task that needs memory. It has half the steps of findings/recipe, where nearly all solve it.
defaults:
  - /experiment/findings/tuned_sensors
  - _self_

env:
  camera: {height: 12, width: 24}
budget:
  steps: 1000000
network:
  num_layers: 1
  normalize: true
  memory: gru
  memory_size: 64
  sequence_length: 32
study:
  name: tuned_hallway
  tasks: [arena/hallway]
