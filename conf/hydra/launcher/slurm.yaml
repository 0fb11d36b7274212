# One Slurm job for each run. Needs the submitit extra, and a study folder that all nodes share.
defaults:
  - submitit_slurm

timeout_min: 240
cpus_per_task: 4
mem_gb: 16
max_num_timeout: 10  # a job that runs out of time is requeued, and resumes
