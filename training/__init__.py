"""Layers, networks and the training loop. They need only torch, numpy, scipy and healpy."""

from cmbforge.training.layers import HealpixConv, HealpixPool
from cmbforge.training.networks import build_network

__all__ = ["HealpixConv", "HealpixPool", "build_network"]
