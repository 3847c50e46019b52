"""task=forecast: from the first time point of a series, and its condition, to the later ones."""
