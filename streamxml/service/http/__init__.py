"""The one HTTP address: metrics, health, the status page and predictions."""
