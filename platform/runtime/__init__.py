"""Where work runs: in this process if it is short, and otherwise on Ray."""
