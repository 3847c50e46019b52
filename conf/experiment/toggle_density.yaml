# @package _global_
# Mircea et al., Fig. 6: the toggle switch, with 1000 fresh cells at each of 8 times.
defaults:
  - override /task: snapshot
system: toggle
simulation:
  snapshot_cells: 1000
  end: 20
  points: 8
  initial_normal: [1.5, 0.1]
  noise: 0.1
