# The defaults themselves are the dataclasses in src/bfgrn/settings; this file only orders the groups.
defaults:
  - defaults
  - task: none
  - optional preset: ${task}/${model}
  - model: default
  - analysis: null
  - trainer: null
  - logger: null
  - _self_
  - experiment: null
  - sweep: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

out: runs/${now:%Y-%m-%d_%H-%M-%S}

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${home:${out}}
    subdir: .
