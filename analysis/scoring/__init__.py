"""How well an estimator does on test maps: accuracy, calibration, and tests for a leak."""
