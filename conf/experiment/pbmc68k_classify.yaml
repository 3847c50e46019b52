# @package _global_
# Ten types among the 700 blood cells that ship with scanpy. No prior, so the edges are all learned.
defaults:
  - override /task: classify
data:
  example: pbmc68k_reduced
  label_key: bulk_labels
