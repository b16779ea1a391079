"""Skies with local primordial non-Gaussianity, Φ = Φ_G + f_NL Φ_G²."""
