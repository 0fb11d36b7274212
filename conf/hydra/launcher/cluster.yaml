# One Ray task for each run. Needs the ray extra, and a study folder that all nodes share.
defaults:
  - ray

ray:
  init:
    address: auto  # the cluster that `ray start` joined
  remote:
    num_cpus: 2
