"""Analyses of a finished segmentation."""
