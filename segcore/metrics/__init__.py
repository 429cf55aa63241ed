"""Metrics that compare a segmentation with ground truth."""
