# @package env
defaults:
  - /env/arena/base@_here_
  - _self_

name: ramp
view_range: 28  # the room's diagonal
task:
  _target_: visenc.experiments.envs.arena.tasks.ramp.Ramp
  max_steps: 300
  head_start: 0.0
