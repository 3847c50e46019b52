"""task=trajectory: a system's parameters from tracked cells or time courses."""
