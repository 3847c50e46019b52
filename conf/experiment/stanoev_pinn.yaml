# @package _global_
# Mircea et al., Fig. 4: four connected cells, 25 times, the initial state known.
defaults:
  - override /task: trajectory
system: stanoev
data:
  exact_start: true
