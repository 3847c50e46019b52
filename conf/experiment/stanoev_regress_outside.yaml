# @package _global_
# Mircea et al., Fig. 3e: trained where the cells differentiate, and tested far beyond.
defaults:
  - override /task: regress
system: stanoev
task:
  ranges: {a_u: [2.4, 2.7]}
  test_ranges: {a_u: [1, 3]}
