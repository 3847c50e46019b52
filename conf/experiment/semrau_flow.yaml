# @package _global_
# Stem cells with 24 h left out. First write the tables: python scripts/time_courses.py data/cache/tables
defaults:
  - override /task: flow
data:
  path: data/cache/tables/semrau.csv
  holdout_times: [24]
