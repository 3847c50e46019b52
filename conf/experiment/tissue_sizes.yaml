# @package _global_
# Mircea et al., Figs. 2e and 2f. For bfgrn analyze.
defaults:
  - override /analysis: bifurcation
system: stanoev
analysis: {parameter: cells, range: [1, 15]}
