"""Upsampling of label maps from the working resolution to the full resolution."""
