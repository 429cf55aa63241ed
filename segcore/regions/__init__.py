"""Array representations of label maps and region graphs, shared by all methods."""
