# @package _global_
# Gymnasium's Pendulum, as a check of SAC on an environment that others wrote. Above -200 counts as solved.
defaults:
  - override /env: gymnasium
  - override /trainer: sac

env:
  id: Pendulum-v1
  num_envs: 1
budget:
  steps: 30000
trainer:
  steps_per_update: 3
  init_entcoef: 0.1
eval:
  episodes: 100
study:
  name: pendulum
  arms: [all]
  threshold: -200
