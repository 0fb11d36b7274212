# @package _global_
# How should a ray name what it hit, as the kinds of object multiply?
defaults:
  - /experiment/findings/break_even
  - _self_

study:
  name: tags
  arms: [rays]
  sweep: ["env.task.kinds=2,8,16"]
  per_arm:
    rays: ["ray_encoder.tags=one_hot,id,embedding"]
