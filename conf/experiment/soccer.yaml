# @package _global_
# Camera against rays at two-a-side soccer. Each learns by self-play, and then they play each other.
# PPO takes about a sixth of POCA's time for a step of rays. To use POCA, add trainer=poca.
defaults:
  - override /env: arena/soccer
  - override /encoder: simple_standardized
  - override /self_play: default

env:
  camera: {height: 20, width: 28}
budget:
  steps: 2000000
network:
  normalize: true
trainer:
  buffer_size: 16384
  batch_size: 2048
  learning_rate: 3.0e-3
  beta: 0.001  # goals are rare, so a larger entropy bonus drowns them
aids:
  curriculum:  # as in Unity, touching the ball pays at first. Held-out games pay only for goals
    ball_touch:
      - {value: 0.25, completion_criteria: {measure: progress, threshold: 0.25}}
      - {value: 0.0}
self_play:
  save_steps: 200000
  swap_steps: 40000  # about one whole game in every world
study:
  name: soccer
  arms: [rays, camera]
