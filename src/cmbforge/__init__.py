"""Read cosmological parameters straight off maps of the cosmic microwave background."""

__version__ = "0.2.0"
