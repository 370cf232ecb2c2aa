"""Datasets that are rendered on first use."""
