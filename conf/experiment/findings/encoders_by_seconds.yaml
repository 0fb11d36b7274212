# @package _global_
# The same encoders with the same time to train.
defaults:
  - /experiment/findings/encoders_by_steps
  - _self_

budget:
  steps: null
  seconds: 6
study:
  name: encoders_by_seconds
