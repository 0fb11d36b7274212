# @package _global_
# findings/tuned_sensors where only a crew can move the larger blocks. It trains PPO, which takes a seventh of POCA's time.
defaults:
  - /experiment/findings/tuned_sensors
  - _self_

budget:
  steps: 1000000
trainer:
  buffer_size: 8192
study:
  name: tuned_crew_push
  tasks: [arena/crew_push]
