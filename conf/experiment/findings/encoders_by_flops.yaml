# @package _global_
# findings/tuned_encoders for the same arithmetic. A larger frame then takes no longer, so nature_cnn can take part.
defaults:
  - /experiment/findings/tuned_encoders
  - _self_

env:
  camera: {height: 36, width: 36}
budget:
  steps: null
  flops: 6.0e+11
eval:
  shifts: []
study:
  name: encoders_by_flops
  encoders: [simple, nature_cnn, patch_cnn, resnet, impala, impoola, vit, resnet18, resnet18_pretrained]
