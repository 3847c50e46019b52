"""Systems of equations, tissues and solvers. Nothing trains here."""
