"""Block voting and priority multi-class flooding, after Panagiotakis, Grinias and Tziritas."""
