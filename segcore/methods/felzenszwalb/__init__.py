"""scikit-image's Felzenszwalb segmentation, as a well-known baseline."""
