"""The solver's inner loops, which numba compiles once. Only `solve.machine` imports them, and only to do that.

They use bare pointers and allocate nothing, so the machine code runs without numba and without the interpreter.
"""
