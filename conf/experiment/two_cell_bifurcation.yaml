# @package _global_
# Mircea et al., Fig. 2c. For bfgrn analyze.
defaults:
  - override /analysis: bifurcation
system: stanoev
tissue: {cells: 2}
analysis: {parameter: a_u, range: [2, 3]}
