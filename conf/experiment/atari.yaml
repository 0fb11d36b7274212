# @package _global_
# An Atari game, with the usual preprocessing: 4 grey frames of 84x84, each action repeated 4 times, and no sticky
# actions. Needs the atari extra. For another game, add env.name=Breakout.
defaults:
  - override /env: gymnasium
  - override /arm: camera

encoder:
  normalize_frames: true  # a ball is a few pixels on a still background
env:
  name: Pong
  id: ale_py:ALE/${.name}-v5
  vectorization: vector_entry_point
  num_envs: 16
  kwargs:
    repeat_action_probability: 0.0
    reward_clipping: false
  training_kwargs:  # so training curves show clipped rewards for one life, and the score is that of whole games
    reward_clipping: true
    life_loss_info: true  # episodic_life would start a new game, so that only first lives are ever played
budget:
  steps: 2000000
network:
  hidden_units: 256
  num_layers: 1
trainer:
  learning_rate: 5.0e-4
  epsilon: 0.1
  buffer_size: 1024
eval:
  episodes: 32
  max_episode_steps: 27000
study:
  name: atari
  arms: [camera]
