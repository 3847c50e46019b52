"""`bfgrn analyze`: one module for each analysis, from a circuit to its verdict and tables."""
