accelerator: gpu
