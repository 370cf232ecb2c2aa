"""Adapters from disk layouts to tables of samples."""
