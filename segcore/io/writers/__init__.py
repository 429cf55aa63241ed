"""Writers of the exports: labels, overlays, tables, polygons and graphs."""
