"""A run's folder, and the training that fills it."""
