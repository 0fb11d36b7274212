# ML-Agents' settings and defaults; docs/teams.md explains them.
save_steps: 20000  # learnt steps between two snapshots
team_change: null  # learnt steps until the next team learns; null: five times save_steps
swap_steps: 2000  # steps of this behaviour's frozen teams between two draws of their weights
window: 10  # snapshots that are kept
play_against_latest_model_ratio: 0.5
initial_elo: 1200.0
