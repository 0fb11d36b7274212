# @package _global_
# Camera, rays, both or neither, on every arena task. Within a task, all arms have the same budget and settings.
defaults:
  - override /encoder: simple_standardized

env:
  num_worlds: 64
  camera: {height: 20, width: 28}
trainer:
  buffer_size: 4096
  batch_size: 512
study:
  name: sensors
  tasks: [arena/seek, arena/track, arena/switches, arena/ramp, arena/push_block, arena/pyramids, arena/hallway]
  arms: [rays, camera, both, blind]
  seeds: 10
  per_task:
    arena/seek: [budget.steps=200000]
    arena/track: [budget.steps=200000]
    arena/switches: [budget.steps=400000]
    arena/ramp: [budget.steps=500000]
    arena/push_block: [budget.steps=600000, trainer.advantage_floor=0.2]
    arena/pyramids: [budget.steps=500000, trainer.advantage_floor=0.2]
    arena/hallway:  # as in experiment=hallway
      - budget.steps=1000000
      - encoder=patch_cnn
      - env.camera.height=12
      - env.camera.width=24
      - network.num_layers=1
      - network.normalize=true
      - network.memory=gru
      - network.memory_size=64
      - network.sequence_length=32
      - trainer.beta=0.005
