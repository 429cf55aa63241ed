"""Superpixel merging by information redundancy minimisation (Murashov, VISAPP 2017)."""
