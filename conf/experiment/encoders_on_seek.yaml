# @package _global_
# Small frames and a lean update, with which even a deep encoder learns seek in minutes on one core.
study:
  name: encoders_on_seek
  arms: [camera]
  encoders: [fully_connected, patch_cnn, vit, impala, impoola, resnet]
env:
  camera:
    height: 16
    width: 16
trainer:
  buffer_size: 1024
  batch_size: 128
  num_epoch: 2
  gamma: 0.95
  lambd: 0.8
budget:
  steps: 102400
