# @package _global_
# Hide 60% of the values in the 700 blood cells that ship with scanpy, and predict them.
defaults:
  - override /task: impute
data:
  example: pbmc68k_reduced
