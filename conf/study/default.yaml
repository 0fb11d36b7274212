# What `visenc compare` runs: tasks x arms x encoders x swept keys x seeds.
name: study
tasks: []  # options of `env`; empty: the one that is configured
arms: [rays, camera, blind]
encoders: []  # options of `encoder`; empty: the one that is configured
sweep: []  # further overrides with several values, such as "trainer.beta=0.001,0.01"
per_arm: {}  # overrides for one arm only, such as {camera: [env.path=Builds/Camera]}
per_encoder: {}  # for one encoder, such as {resnet18: [encoder.stages=2]}
per_task: {}  # and for one task, such as {arena/ramp: [budget.steps=500000]}; the command line wins
seeds: 5  # a count, a list, or auto: add seeds in rounds until the verdict is clear
threshold: null  # counts as solved: a success rate up to 1 where the task has one, else a return; null: 90% success
dry_run: false  # only print the plan, with its estimated time and memory

# For seeds=auto. See docs/studies.md.
auto:
  per_round: 5  # the first round has at least 5
  max_seeds: 20
  each_task: false  # true: go on until every task has a clear verdict, not only the one across tasks

# Every contender tries the same settings on validation worlds, then runs its best on the seeds above.
tuning:
  trials: 0
  seeds: 1  # for each trial
  space:
    - trainer.learning_rate=1e-4,3e-4,1e-3,3e-3
    - trainer.beta=0.001,0.01,0.03

# Runs that train both sides of a game are judged by playing each other. See docs/tournaments.md.
tournament:
  games: 32  # of each pairing, on each side; rounded up to the same number for each world
  opponents: 10  # the most other policies that one meets, besides the random and scripted players
