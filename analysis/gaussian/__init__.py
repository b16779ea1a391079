"""A Gaussian sky and its instrument as covariances, which likelihoods and bounds share."""
