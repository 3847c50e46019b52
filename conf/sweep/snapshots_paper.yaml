# @package _global_
# Mircea et al., Fig. 7, with their network, bins and weightings: 72 conditions, 5 seeds each.
defaults:
  - snapshots
  - override /model: paper
model: {box: [0.5, 3.5]}
hydra:
  sweeper:
    params:
      model.bins: 10,20
      model.weights: "[1,1,1,1],[1,1,1000,1],[1000,1000,1,1000],[1,1000,1,1000]"
