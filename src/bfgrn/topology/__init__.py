"""task=topology: from data to a ranked network and a fitted circuit."""
