"""The models of Mircea et al.: trajectories, snapshots and the feed-forward baseline."""
