# MA-POCA, for agents in groups. Its settings are PPO's; docs/teams.md explains it.
defaults:
  - ppo
  - _self_

kind: poca
