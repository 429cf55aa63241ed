"""Reading images, ground truth and other tools' results."""
