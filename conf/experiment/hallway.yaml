# @package _global_
# Does memory help? Without it, an agent can only guess, and is right half of the time.
defaults:
  - override /env: arena/hallway

env:
  num_worlds: 128
budget:
  steps: 1500000
network:
  memory: lstm
  sequence_length: 32
trainer:
  buffer_size: 8192
  batch_size: 1024
study:
  name: hallway
  sweep: ["network.memory=lstm,null"]
