"""Training of the flow network: its targets, augmentation, data and shipped recipe."""
