"""Readers of vector annotations, one module per format. `files` selects among them."""
