"""Classification of the regions of a whole image set."""
