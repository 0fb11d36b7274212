# @package _global_
# Does memory help? Without it, an agent can only guess, and is right half of the time.
defaults:
  - override /env: arena/hallway

budget:
  steps: 1500000
network:
  memory: lstm
  sequence_length: 32
trainer:
  buffer_size: 4096
  batch_size: 512
  beta: 0.03  # as in Unity
  learning_rate: 2.0e-3
study:
  name: hallway
  sweep: ["network.memory=lstm,null"]
