# @package _global_
# The image encoders for the same steps, with the recipe and equal tuning, where recognition is the difficulty.
# The room, the frames, the update and the ResNets are small, so that a deep encoder takes minutes on one core.
defaults:
  - override /recipe: reliable
  - override /env: arena/clutter

env:
  num_worlds: 32
  camera: {height: 24, width: 24}
  task: {size: 8, targets: 1, decoys: 2, max_steps: 40}
budget:
  steps: 102400
trainer:
  buffer_size: 1024
  batch_size: 128
  num_epoch: 2
  gamma: 0.95
  lambd: 0.8
eval:
  shifts: [all]
  grades: [0.5, 1.0]
study:
  name: tuned_encoders
  arms: [camera]
  encoders: [simple, patch_cnn, resnet, impala, impoola, vit, resnet18, resnet18_pretrained]
  per_encoder:
    resnet18: [encoder.stages=2]
    resnet18_pretrained: [encoder.stages=2]
  seeds: 5
  tuning:
    trials: 3
    space: ["trainer.learning_rate=3e-4,6e-4,1.5e-3"]
