# @package _global_
# A camera trains on one look of seek with each augmentation, and is also scored on looks that it never saw.
defaults:
  - override /recipe: reliable

env:
  num_worlds: 32
  camera: {height: 20, width: 28}
budget:
  steps: 81920
trainer:
  buffer_size: 1024
  batch_size: 128
  num_epoch: 2
  gamma: 0.95
  lambd: 0.8
  consistency_weight: 1.0
eval:
  shifts: [all]
  grades: [0.5, 1.0]
study:
  name: augmentations
  arms: [camera]
  sweep: ["aids=none,random_shift,cutout,colour_jitter,overlay,random_convolution,recolour"]
  seeds: 5
  tuning:
    trials: 3
    space: ["trainer.learning_rate=3e-4,6e-4,1.5e-3"]
