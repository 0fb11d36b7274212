defaults:
  - base
  - _self_

kind: ppo
batch_size: 256
buffer_size: 2048
num_epoch: 3
learning_rate_schedule: linear  # or constant
beta: 0.01  # weight of the entropy
beta_schedule: ${.learning_rate_schedule}
epsilon: 0.2
epsilon_schedule: ${.learning_rate_schedule}
lambd: 0.95
time_horizon: null  # also cut advantage traces every so many decisions of an episode
value_weight: 0.5
advantage_floor: 0.0  # advantages are divided by their deviation, or by this if it is larger
max_grad_norm: 0.5  # null: no clipping, as in ML-Agents
overlap: false  # collect the next rollout during the update, with a policy that is one update behind
