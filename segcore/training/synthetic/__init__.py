"""Generators of synthetic images with exact ground truth."""
