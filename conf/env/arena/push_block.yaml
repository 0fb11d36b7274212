# @package env
defaults:
  - /env/arena/base@_here_
  - _self_

name: push_block
field_of_view: 120
view_range: 36  # the room's diagonal
camera:
  eye_height: 1.5
rays:
  heights: [1.5, 0.0]  # as in Unity: the upper fan looks over the block
task:
  _target_: visenc.experiments.envs.arena.tasks.push_block.PushBlock
  max_steps: 1000  # Unity's 5,000 ticks at a decision period of 5
  block_scale: 2.5
