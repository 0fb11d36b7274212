# @package _global_
# The preset soccer with five sensors and equal tuning. The final policies play each other.
defaults:
  - /experiment/soccer
  - _self_

study:
  name: tuned_soccer
  arms: [rays, camera, depth, segmentation, both]
  seeds: 5
  tuning:
    trials: 3
    space: ["trainer.learning_rate=3e-4,1e-3,3e-3"]
