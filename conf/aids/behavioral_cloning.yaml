# After each update, the policy also learns to take the demonstrated actions.
behavioral_cloning:
  demo_path: demos/${env.name}.demo  # a .demo file, or a folder of them
  strength: 0.5  # times the trainer's learning rate
  steps: 0  # over which that falls to zero; 0: it stays
  samples_per_update: 0  # in each epoch; 0: all
  num_epoch: null  # null: the trainer's
  batch_size: null
