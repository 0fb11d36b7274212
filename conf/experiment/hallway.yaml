# @package _global_
# Does memory help? Without it, an agent can only guess, and is right half of the time.
defaults:
  - override /env: arena/hallway
  - override /encoder: patch_cnn  # `simple` stalls at 75% here: it acts on only one of the two symbols

env:
  num_worlds: 64
  camera: {height: 12, width: 24}
budget:
  steps: 1200000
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
