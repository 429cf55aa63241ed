"""Neural networks: model files, architectures and inference."""
