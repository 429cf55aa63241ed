"""The segmentation methods. Each has its settings and its stage functions."""
