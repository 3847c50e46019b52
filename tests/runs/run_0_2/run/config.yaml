command: train
task:
  name: trajectory
  noise: {}
  polish: true
model:
  name: gauss_newton
  starts: 8
  steps: 30
  tolerance: 0.001
  max_windows: 128
analysis: null
system: decay.yaml
parameters: {}
tissue:
  cells: null
  layout: null
  shape: null
  edges: null
simulation:
  series: 1
  end: 50.0
  points: 25
  times: null
  end_points_only: false
  initial_range:
  - 0.0
  - 1.0
  initial_normal: null
  snapshot_cells: null
  intrinsic_noise: 0.0
  noise: 0.0
  clip: false
  genes: null
  exact_start: null
  inputs: {}
  knockout: []
data:
  path: course.csv
  example: null
  time_key: time
  series_key: series
  cell_key: cell
  label_key: null
  condition_key: null
  knockout_key: null
  perturbation_key: null
  group_key: null
  split_key: null
  holdout_times: null
  genes: null
  ignore: null
  layer: X
  gene_key: var_names
  transform: auto
  stream: null
  exact_start: false
  val_fraction: 0.15
  test_fraction: 0.2
prior:
  grn: null
  ppi: null
  pathways: null
  aliases: null
  use: real
trainer:
  max_epochs: 24
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: 32
  progress_bar: true
logger:
  name: csv
  project: bfgrn
  entity: null
  group: null
  offline: false
  log_model: false
seed: 0
out: run
run: null
pretrained: null
reference: null
times: null
density: false
resume: false
overwrite: false
versions:
  bfgrn: 0.2.0
  torch: 2.13.0+cpu
  pytorch-lightning: 2.6.6
  anndata: 0.12.19
  numpy: 2.4.6
  scipy: 1.17.1
  symengine: 0.16.0
inputs:
  course.csv: 59e5126088a7644c1bc16e5e2a11f341e4faa0280d6fd8afef9e5a1a568342fb
  decay.yaml: b918ea87167b411ccdb789e05c6d832a17ffbba82a11bb8180c4ea501b1d8b2d
