"""Directory scanning, and pairing of images with their ground truth and masks."""
