# @package _global_
# The preset soccer with equal tuning. The final policies play each other.
defaults:
  - soccer
  - _self_

study:
  name: tuned_soccer
  seeds: 5
  tuning:
    trials: 3
    space: ["trainer.learning_rate=1e-3,3e-3,6e-3"]
