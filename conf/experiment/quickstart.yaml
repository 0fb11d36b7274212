# @package _global_
# Camera against rays on seek, with a blind arm as the floor.
study:
  name: quickstart
  arms: [rays, camera, blind]
  seeds: 5
