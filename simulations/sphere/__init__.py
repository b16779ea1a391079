"""The HEALPix grid: its rings, masks and frames, harmonic transforms, and filling a map's gaps."""
