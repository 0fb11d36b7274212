# @package _global_
# Do cloning and GAIL help? First record the demonstrations:
#   visenc record demos/push_block.demo experiment=imitation
defaults:
  - /experiment/push_block
  - _self_

env:
  num_worlds: 64
budget:
  steps: 245760
study:
  name: imitation
  arms: [rays]
  sweep: ["aids=none,behavioral_cloning,gail"]
  threshold: 0.8
