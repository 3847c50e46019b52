# @package _global_
# Did the prior help? The real prior, a degree-preserving shuffle and none, on the same five splits.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      prior.use: real,shuffled,none
      seed: range(5)
