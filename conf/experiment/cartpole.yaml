# @package _global_
# Gymnasium's CartPole, as a check of PPO on an environment that others wrote. 500 is the most.
defaults:
  - override /env: gymnasium

env:
  id: CartPole-v1
budget:
  steps: 500000
network:
  normalize: true
  shared_critic: false  # returns near 100 would drown the policy's gradient in a shared body
study:
  name: cartpole
  arms: [all]
