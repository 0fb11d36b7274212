# @package _global_
# findings/tuned_encoders at full size, with the whole room and whole ResNets, for one GPU. It has not been run.
# To rank by FLOPs, add budget.steps=null budget.flops=1e15.
defaults:
  - /experiment/findings/full/sensors
  - _self_

eval:
  shifts: [all]
study:
  name: full_encoders
  tasks: [arena/seek, arena/switches, arena/clutter]
  arms: [camera]
  encoders: [simple, nature_cnn, patch_cnn, resnet, impala, impoola, vit, resnet18, resnet18_pretrained]
  tuning:
    trials: 8
    space: ["trainer.learning_rate=1e-4,3e-4,6e-4,1.5e-3", "trainer.beta=0.01,0.05"]
