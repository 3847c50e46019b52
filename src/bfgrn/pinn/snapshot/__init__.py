"""task=snapshot: a system's parameters from populations of cells, each measured once."""
