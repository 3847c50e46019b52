"""Networks and optimisers in plain torch."""
