# What `visenc compare` runs: tasks x arms x encoders x swept keys x seeds.
name: study
tasks: []  # options of `env`; empty: the one that is configured
arms: [rays, camera, blind]
encoders: []  # options of `encoder`; empty: the one that is configured
sweep: []  # further overrides with several values, such as "trainer.beta=0.001,0.01"
per_arm: {}  # overrides for one arm only, such as {camera: [env.path=Builds/Camera]}
seeds: 5  # a count, or a list
