"""Reading and writing files: tables, h5ad and 10x, edge lists, priors and saved models."""
