"""A user's own function, as a whole method or as GeST's superpixels."""
