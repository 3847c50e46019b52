"""Data in memory: key columns, times, experiments, transforms and splits."""
