"""Quadratic band powers of cut skies at any resolution, on the weighting that the network uses.

`quadratic` measures them, `monte_carlo` and `model` give their mean, and `decoupled` turns them
into spectra.
"""
