"""The commands, the one training path, run folders and saved models."""
