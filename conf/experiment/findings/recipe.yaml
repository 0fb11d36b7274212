# @package _global_
# Does the recipe, as it is, let a camera learn the three tasks on which most seeds fail without it?
defaults:
  - /experiment/findings/tuned_sensors
  - _self_

study:
  name: recipe
  tasks: [arena/push_block, arena/pyramids, arena/hallway]
  arms: [camera]
  seeds: 10
  tuning:
    trials: 0
  per_task:
    arena/hallway:
      - budget.steps=2000000
      - env.camera.height=12
      - env.camera.width=24
      - network.num_layers=1
      - network.normalize=true
      - network.memory=gru
      - network.memory_size=64
      - network.sequence_length=32
