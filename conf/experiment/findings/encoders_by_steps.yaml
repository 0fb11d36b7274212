# @package _global_
# The image encoders against each other on the default frame, with the same number of steps.
env:
  num_worlds: 32
trainer:  # lean, so that the deep encoders take a minute each
  buffer_size: 1024
  batch_size: 128
  num_epoch: 2
  gamma: 0.95
  lambd: 0.8
budget:
  steps: 40960
study:
  name: encoders_by_steps
  arms: [camera]
  encoders: [simple, simple_standardized, nature_cnn, patch_cnn, resnet, impala, vit]
