"""WARG and its parts."""
