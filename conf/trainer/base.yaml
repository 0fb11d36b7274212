# What the trainers share. Names are ML-Agents' where it has one.
learning_rate: 1.0e-3
gamma: 0.99
reward_strength: 1.0
precision: auto  # bfloat16 on GPUs that have it, and for POCA's critic on CPUs that do; otherwise float32
piece_size: null  # observations through the network at once; null: what fits in the cache
random_shift: 0  # pixels; above 0, the policy also learns to answer a shifted frame as it does the clean one
consistency_weight: 0.1  # of that lesson
cache_features: true  # run a frozen backbone once per frame, and store its features in place of the frames
