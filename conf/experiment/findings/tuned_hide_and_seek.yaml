# @package _global_
# The preset hide_and_seek with far fewer steps, five sensors and equal tuning. The final policies play each other.
defaults:
  - /experiment/hide_and_seek
  - _self_

budget:
  steps: 400000  # for each behaviour
study:
  name: tuned_hide_and_seek
  arms: [rays, camera, depth, segmentation, both]
  seeds: 5
  tuning:
    trials: 3
    space: ["trainer.learning_rate=3e-4,1e-3,3e-3"]
