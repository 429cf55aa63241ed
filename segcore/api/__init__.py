"""The Python API for images in memory or in single files. `segcore` exports its names."""
