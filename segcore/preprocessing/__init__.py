"""Intensity normalisation, noise estimation, colour conversion and resampling."""
