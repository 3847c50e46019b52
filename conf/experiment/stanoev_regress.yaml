# @package _global_
# Mircea et al., Fig. 3d: a network that is trained and tested on the same wide ranges.
defaults:
  - override /task: regress
system: stanoev
task:
  ranges: {a_u: [1, 3], a_v: [2, 5], a_s: [1, 3], a_us: [0, 2]}
