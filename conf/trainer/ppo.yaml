# Names are ML-Agents' where it has one.
kind: ppo
batch_size: 256
buffer_size: 2048
num_epoch: 3
learning_rate: 1.0e-3
learning_rate_schedule: linear  # or constant
beta: 0.01  # weight of the entropy
beta_schedule: ${.learning_rate_schedule}
epsilon: 0.2
epsilon_schedule: ${.learning_rate_schedule}
gamma: 0.99
lambd: 0.95
time_horizon: null  # also cut advantage traces every so many decisions of an episode
reward_strength: 1.0
value_weight: 0.5
max_grad_norm: 0.5  # null: no clipping, as in ML-Agents
precision: auto  # bfloat16 on GPUs that have it, otherwise float32
piece_size: null  # observations through the network at once; null: what fits in the cache
random_shift: 0  # pixels; above 0, the policy also learns to answer a shifted frame as it does the clean one
consistency_weight: 0.1  # of that lesson
cache_features: true  # run a frozen backbone once per frame, and store its features in place of the frames
