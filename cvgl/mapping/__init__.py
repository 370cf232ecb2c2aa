"""Georeferenced maps: reading, tiling, indexing, and locating photos on them."""
