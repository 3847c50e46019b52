"""Solutions of a system: in time, with sensitivities, and at steady state."""
