"""Errors, files, hashes, options, images and hardware. Nothing here knows about geo-localization."""
