"""Instance segmentation: objects on a background, each with a confidence."""
