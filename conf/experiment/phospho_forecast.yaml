# @package _global_
# Twelve unseen cell lines. First write the tables: python scripts/time_courses.py data/cache/tables
defaults:
  - override /task: forecast
data:
  path: data/cache/tables/phospho.csv
  series_key: [cell_line, treatment]
  condition_key: treatment
  group_key: cell_line
  split_key: split
prior:
  grn: data/cache/tables/phospho_edges.csv
