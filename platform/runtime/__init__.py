"""Where work runs: a Ray session, tasks and training workers on it, and threads for short jobs."""
