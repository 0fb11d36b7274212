# @package _global_
# How many rays, or how many pixels, does it take as the kinds of object multiply?
defaults:
  - override /env: arena/switches
  - override /encoder: patch_cnn  # takes frames of any size

env:
  num_worlds: 64
  camera:
    height: ${.width}
trainer:
  buffer_size: 4096
  batch_size: 512
budget:
  steps: 300000
study:
  name: break_even
  arms: [rays, camera]
  sweep: ["env.task.kinds=2,8,16,32"]
  per_arm:
    rays: ["env.rays.per_direction=1,3,7"]
    camera: ["env.camera.width=8,16,32"]
