# Each job of a sweep is one SLURM task, which starts a process for each of its GPUs itself.
defaults:
  - submitit_slurm
name: bfgrn
nodes: 1
tasks_per_node: 1
cpus_per_task: 4
mem_gb: 16
timeout_min: 240
max_num_timeout: 5  # a job that runs out of time is queued again, and continues from its checkpoint
array_parallelism: 32
