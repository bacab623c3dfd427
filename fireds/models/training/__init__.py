"""One training loop for every family of model."""
