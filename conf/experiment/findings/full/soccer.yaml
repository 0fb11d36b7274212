# @package _global_
# The preset soccer at full size, with five sensors and equal tuning, for one GPU. It has not been run.
defaults:
  - /experiment/soccer
  - _self_

env:
  camera: {height: 64, width: 64}
budget:
  steps: 10000000
study:
  name: full_soccer
  arms: [rays, camera, depth, segmentation, both]
  seeds: 10
  tuning:
    trials: 6
    space: ["trainer.learning_rate=3e-4,1e-3,3e-3", "trainer.beta=0.001,0.01"]
