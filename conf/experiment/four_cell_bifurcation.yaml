# @package _global_
# Mircea et al., Fig. 2d. For bfgrn analyze.
defaults:
  - override /analysis: bifurcation
system: stanoev
analysis: {parameter: a_us, range: [0, 2]}
