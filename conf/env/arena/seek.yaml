# @package env
defaults:
  - /env/arena/base@_here_
  - _self_

name: seek
task:
  _target_: visenc.experiments.envs.arena.tasks.seek.Seek
  max_steps: 150
  size: 12
  bad: 2
  obstacles: 3
