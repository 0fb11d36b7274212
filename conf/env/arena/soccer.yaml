# @package env
defaults:
  - /env/arena/team_base@_here_
  - _self_

name: soccer
field_of_view: 110
view_range: 24  # from a corner into the far goal
rays:
  radius: 0.45  # so that a far ball rarely slips between two rays
task:
  _target_: visenc.experiments.envs.arena.tasks.soccer.Soccer
  max_steps: 300
  players: 2  # in each team
  ball_touch: 0.0  # a touch of the ball pays its player 0.2 times this, as in Unity
