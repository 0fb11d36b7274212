# @package _global_
# What happens to a camera in worlds that look different, and does training on varied looks prevent it?
defaults:
  - override /encoder: simple_standardized

env:
  num_worlds: 64
  camera: {height: 20, width: 28}
  variation:
    textures: ${.colours}
    lighting: ${.colours}
  held_out_variation:
    textures: ${.colours}
    lighting: ${.colours}
study:
  name: appearance
  arms: [camera, both]
  sweep: ["env.variation.colours=0,1", "env.held_out_variation.colours=0,1"]
