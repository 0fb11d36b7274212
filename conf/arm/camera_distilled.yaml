# Privileged: it learns from a ray agent, whose steps count against its budget.
name: camera_distilled
sensors: [image]
optional: [vector]
teacher:
  method: distill
  sensors: [rays]
  weight: 1.0
  run: null  # a finished run to learn from; null: train one first
  share: 0.5  # of the budget, for training it
  trust: false  # allow `run` to have an encoder from outside visenc
