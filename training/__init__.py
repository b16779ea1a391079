"""Layers, networks and the training loop."""
