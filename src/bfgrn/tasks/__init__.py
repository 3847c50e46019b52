"""One LightningModule per task: its loss, its predictions and its tables."""
