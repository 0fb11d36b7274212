# @package _global_
# Does memory help? Without it, an agent can only guess, and is right half of the time.
defaults:
  - override /env: arena/hallway
  - override /encoder: simple_standardized

env:
  num_worlds: 64
  camera: {height: 20, width: 36}
budget:
  steps: 1600000
network:
  num_layers: 1
  normalize: true
  memory: gru
  memory_size: 64
  sequence_length: 32
trainer:
  buffer_size: 4096
  batch_size: 512
  beta: 0.005
study:
  name: hallway
  arms: [rays, camera]
  sweep: ["network.memory=gru,null"]
