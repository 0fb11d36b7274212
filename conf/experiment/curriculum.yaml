# @package _global_
# Does starting near the top of the ramp help? Both are scored on the whole way.
defaults:
  - override /env: arena/ramp
  - override /encoder: simple_standardized

env:
  num_worlds: 64
  camera: {height: 20, width: 28}
budget:
  steps: 204800
study:
  name: curriculum
  arms: [camera]
  sweep: ["aids=none,ramp_curriculum"]
