"""What a network is fed: streams of samples, and what it may know of the survey."""
