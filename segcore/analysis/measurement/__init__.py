"""Measurements of region size, shape, position and intensity."""
