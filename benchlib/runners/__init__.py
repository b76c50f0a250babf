"""What every runner shares, and the runner that has no model."""
