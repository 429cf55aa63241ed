"""The output directory: its layout and its file formats."""
