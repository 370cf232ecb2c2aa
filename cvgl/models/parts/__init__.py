"""Networks, losses, samplers and augmentations that several methods share."""
