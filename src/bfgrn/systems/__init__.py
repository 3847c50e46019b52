"""Equations: the system file, its expressions, tissues and events."""
