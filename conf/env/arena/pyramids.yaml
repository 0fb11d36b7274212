# @package env
defaults:
  - /env/arena/base@_here_
  - _self_

name: pyramids
field_of_view: 140
view_range: 35
rays:  # Unity's three fans of 56 values
  per_direction: 3
  radius: 0.49
  heights: [0.0, 0.0, 0.0]
  end_heights: [0.0, 5.0, 10.0]
task:
  _target_: visenc.experiments.envs.arena.tasks.pyramids.Pyramids
  max_steps: 1000  # Unity's 5,000 ticks at a decision period of 5
  rooms: 3  # along each side
