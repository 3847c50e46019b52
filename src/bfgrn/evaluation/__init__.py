"""Metrics, baselines, controls and intervals."""
