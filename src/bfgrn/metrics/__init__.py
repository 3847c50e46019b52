"""Scores, baselines, controls and optimal transport."""
