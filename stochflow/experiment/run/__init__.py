"""One run of an experiment: its loop, checks, records and checkpoints."""
