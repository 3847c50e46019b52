# @package _global_
# Mircea et al., Fig. 5, with the default PINN: 42 conditions, 10 seeds each.
defaults:
  - override /task: trajectory
system: stanoev
data: {exact_start: true}
simulation: {clip: true}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      simulation.end_points_only: false,true
      simulation.noise: 0,0.1,0.2
      simulation.genes: "[u,v,s],[u,v],[u,s],[v,s],[u],[v],[s]"
      seed: range(10)
