"""`bfgrn analyze`: one module for each analysis, from a circuit to its tables and figures."""
