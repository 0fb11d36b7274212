"""One run: rollouts, PPO, budget, checkpoints and evaluation."""
