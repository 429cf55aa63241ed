"""Objects in 3D, from the 2D network's predictions on sections along all three axes."""
