"""GeST: segmentation by clustering graph embeddings of superpixels (Perez, VISAPP 2021)."""
