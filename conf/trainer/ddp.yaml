# Every GPU of the machine; without one, two CPU processes.
accelerator: auto
devices: auto
