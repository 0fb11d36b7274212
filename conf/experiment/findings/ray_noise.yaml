# @package _global_
# What happens to rays that err, and does training with the errors prevent it?
defaults:
  - override /encoder: simple_standardized

env:
  num_worlds: 64
  camera: {height: 20, width: 28}
  variation:
    ray_jitter: ${.ray_dropout}
  held_out_variation:
    ray_jitter: ${.ray_dropout}
study:
  name: ray_noise
  arms: [rays, both]
  sweep: ["env.variation.ray_dropout=0,0.3", "env.held_out_variation.ray_dropout=0,0.3"]
