"""What a user's simulations hold: which share a sky, and whether they fit their prior."""
