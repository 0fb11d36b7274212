# @package _global_
# Each objective as an auxiliary loss and as pretraining, against neither. docs/findings.md has the commands that pretrain.
defaults:
  - /experiment/findings/tuned_encoders
  - _self_

eval:
  shifts: []
study:
  name: objectives
  encoders: [patch_cnn, reused]
  per_encoder:
    patch_cnn:
      - aids=none,reconstruction,contrastive,inverse_dynamics,ray_prediction,depth_prediction
    reused:
      - encoder.run=pretrained/reconstruction,pretrained/contrastive,pretrained/inverse_dynamics,pretrained/ray_prediction,pretrained/depth_prediction
      - encoder.frozen=true,false
