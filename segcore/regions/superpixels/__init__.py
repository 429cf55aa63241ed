"""Superpixel algorithms: mean shift, SLIC and watershed."""
