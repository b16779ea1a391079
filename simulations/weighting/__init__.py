"""Inverse-covariance weighting of cut skies at any resolution, with no dense matrix.

`wiener` is the filter. It works through a `KeptSky`: `folded` where tables fit, and
`ring_by_ring` beyond.
"""
