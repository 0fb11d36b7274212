# @package _global_
# findings/objectives at full size, for one GPU. It has not been run. First, for each objective:
#   visenc pretrain experiment=findings/full/objectives objective=NAME seed=100 run_dir=pretrained/full/NAME
defaults:
  - /experiment/findings/full/sensors
  - _self_
  - override /env: arena/clutter

study:
  name: full_objectives
  tasks: [arena/clutter]
  arms: [camera]
  encoders: [patch_cnn, reused]
  per_encoder:
    patch_cnn:
      - aids=none,reconstruction,contrastive,inverse_dynamics,ray_prediction,depth_prediction
    reused:
      - encoder.run=pretrained/full/reconstruction,pretrained/full/contrastive,pretrained/full/inverse_dynamics,pretrained/full/ray_prediction,pretrained/full/depth_prediction
      - encoder.frozen=true,false
