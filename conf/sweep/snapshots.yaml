# @package _global_
# Mircea et al., Fig. 7, with the default density model: 9 conditions, 5 seeds each.
defaults:
  - /experiment/toggle_density
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      simulation.points: 4,8,20
      simulation.noise: 0,0.1,0.2
      seed: range(5)
