"""Layers that act on HEALPix maps in pixel space."""

from cmbforge.training.layers.convolution import HealpixConv
from cmbforge.training.layers.faces import FaceLayout
from cmbforge.training.layers.pooling import HealpixPool

__all__ = ["FaceLayout", "HealpixConv", "HealpixPool"]
