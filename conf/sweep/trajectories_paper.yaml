# @package _global_
# Mircea et al., Fig. 5, with their network and its two weightings: 84 conditions, 10 seeds each.
defaults:
  - trajectories
  - override /model: paper
hydra:
  sweeper:
    params:
      model.ode_weight: 1,1000
