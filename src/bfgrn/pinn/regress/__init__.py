"""task=regress: parameters read off a time course by a network that was trained on simulations."""
