# @package env
defaults:
  - /env/arena/team_base@_here_
  - _self_

name: hide_and_seek
field_of_view: 120
view_range: 23  # the diagonal of all four rooms
task:
  _target_: visenc.experiments.envs.arena.tasks.hide_and_seek.HideAndSeek
  max_steps: 100
  hiders: 2
  seekers: 2
  boxes: 4
  preparation: 0.4  # share of the episode for which the seekers are frozen and blind
  sight_degrees: 120  # the cone in which a seeker finds a hider, whatever its sensors cover
