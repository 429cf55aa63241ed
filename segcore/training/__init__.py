"""Training of models on images with ground truth.

The modules that fit networks need PyTorch; `steps` and `synthetic` do not.
"""
