"""task=flow: a continuous normalising flow that carries each snapshot onto the next."""
