"""Figures, built on matplotlib's object interface so that they leave no global state behind."""
