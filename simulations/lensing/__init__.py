"""Gravitational lensing, map by map: T(n) becomes T(n + ∇φ), and likewise Q and U."""
