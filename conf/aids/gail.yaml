# A reward for steps that look like the demonstrations.
gail:
  demo_path: demos/${env.name}.demo  # a .demo file, or a folder of them
  strength: 0.01
  gamma: 0.99
  learning_rate: 3.0e-4
  use_actions: false
  use_vail: false
  network_settings:
    hidden_units: 128
    num_layers: 1  # after the encoders
    normalize: false
    vis_encode_type: null  # null: the arm's encoder; or one of ML-Agents' five
