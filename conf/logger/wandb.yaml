kind: wandb
project: visenc
entity: null
group: null  # null: in a study, the name of its folder
mode: null  # online or offline; null: whatever WANDB_MODE and `wandb offline` say
timeout: 60  # seconds that a finished run waits for W&B
