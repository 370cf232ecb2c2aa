"""Training with Lightning."""

from cvgl.training.samples import Samples
from cvgl.training.trainer import fit

__all__ = ["Samples", "fit"]
