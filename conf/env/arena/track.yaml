# @package env
defaults:
  - /env/arena/base@_here_
  - _self_

name: track
task:
  _target_: visenc.experiments.envs.arena.tasks.track.Track
  max_steps: 200
  segments: 12
