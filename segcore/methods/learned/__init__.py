"""Learned merging: a small network decides which neighbours belong together."""
