"""Dense alignment: many local features of a frozen backbone, compared at once under one pose.

Grids of features are (blocks, channels, rows, columns). Positions on a grid are (column, row) in cells, with its
corner at (0, 0).
"""
