"""UniABG and its stages."""
