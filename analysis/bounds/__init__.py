"""The information limit of an experiment."""
