"""Likelihoods, bounds, metrics and figures: what a network is measured against."""
