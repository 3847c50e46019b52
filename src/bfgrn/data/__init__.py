"""Files to AnnData: reading, checks, priors, transforms, splits and data modules."""
