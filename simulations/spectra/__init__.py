"""The CMB's power spectra: CAMB, and an emulator of it over a prior."""
