# @package env
defaults:
  - /env/arena/base@_here_
  - _self_

name: switches
view_range: 15
task:
  _target_: visenc.experiments.envs.arena.tasks.switches.Switches
  max_steps: 200
  kinds: 4  # 2 to 32
  count: 3  # switches in a world
