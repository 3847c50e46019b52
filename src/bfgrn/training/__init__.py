"""What every LightningModule of the package shares."""
