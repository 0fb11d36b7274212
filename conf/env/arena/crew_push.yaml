# @package env
defaults:
  - /env/arena/team_base@_here_
  - _self_

name: crew_push
field_of_view: 120
view_range: 29  # the room's diagonal
rays:
  heights: [1.5, 0.0]  # the upper fan looks over blocks and mates
task:
  _target_: visenc.experiments.envs.arena.tasks.crew_push.CrewPush
  max_steps: 500
  small: 1  # blocks that need one pusher
  medium: 1  # two
  large: 1  # three
