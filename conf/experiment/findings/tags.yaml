# @package _global_
# How should a ray name what it hit, as the kinds of object multiply?
defaults:
  - findings/break_even
  - _self_

study:
  name: tags
  arms: [rays]
  per_arm:
    rays: ["ray_encoder.tags=one_hot,id,embedding"]
