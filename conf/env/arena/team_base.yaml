# @package env
# What all arena tasks with several agents in a world share. A task's file lists this one in its defaults.
defaults:
  - /env/arena/base@_here_
  - _self_

kind: team_arena
num_worlds: 64
eval_worlds: 64
behavior: null  # the behaviour to train; null: the first
team: null  # the team to train; null: any
others: scripted  # drives the teams that do not learn: scripted, random, zeros or a run's folder, or one for each name
camera:
  eye_height: 1.5  # above the other agents
