# @package _global_
# Do rays, used only while it learns, help a camera?
defaults:
  - /experiment/push_block
  - _self_

env:
  num_worlds: 64
budget:
  steps: 409600
study:
  name: teachers
  arms: [camera, camera_predicts_rays, camera_ray_critic, camera_distilled]
  threshold: 0.8
