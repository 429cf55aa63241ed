"""Tiled processing of large images: the grid, stitching and lazy label maps."""
