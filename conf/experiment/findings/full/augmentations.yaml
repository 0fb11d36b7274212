# @package _global_
# findings/augmentations at full size, for one GPU. It has not been run.
defaults:
  - /experiment/findings/full/sensors
  - _self_

eval:
  shifts: [all]
trainer:
  consistency_weight: 1.0
study:
  name: full_augmentations
  tasks: [arena/seek, arena/push_block, arena/clutter]
  arms: [camera]
  sweep: ["aids=none,random_shift,cutout,colour_jitter,overlay,random_convolution,recolour"]
