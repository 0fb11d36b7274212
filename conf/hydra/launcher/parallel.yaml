# Jobs side by side on this machine; cores and GPUs are divided among them. Needs the joblib extra.
defaults:
  - joblib

n_jobs: -1  # one for each core
batch_size: 1
pre_dispatch: n_jobs
