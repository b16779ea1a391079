"""Stores that hold a network's summaries in place of maps. `docs/summaries.md` explains them."""
