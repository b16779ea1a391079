"""A trained model: its files, its checks, and what it says of a map."""
