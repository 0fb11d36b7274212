# @package _global_
# SAC against PPO where steps are scarce, with discrete and with continuous actions.
env:
  num_worlds: 16
budget:
  steps: 20480
study:
  name: sac
  tasks: [arena/seek, arena/track]
  arms: [rays]
  sweep: ["trainer=ppo,sac"]
