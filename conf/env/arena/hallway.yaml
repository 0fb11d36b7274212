# @package env
defaults:
  - /env/arena/base@_here_
  - _self_

name: hallway
view_range: 12  # as in Unity; much more would show the goals from beside the symbol
task:
  _target_: visenc.experiments.envs.arena.tasks.hallway.Hallway
  max_steps: 500  # Unity's 3,000 ticks at a decision period of 6
  gate: true  # false: an open hall, as in Unity
