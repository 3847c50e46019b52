"""The estimation problem: noise, likelihood, the search for its optimum, and intervals."""
