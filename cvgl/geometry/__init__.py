"""Cameras, maps and answers, on any body.

The world has x north, y east and z down, in metres. Cameras have x right, y down and z forward.
An image's corner is at pixel (0, 0), so the centre of its first pixel is at (0.5, 0.5).
"""

from cvgl.geometry.camera import Camera, centred_intrinsics
from cvgl.geometry.fix import Fix
from cvgl.geometry.frame import Frame
from cvgl.geometry.map import Map

__all__ = ["Camera", "Fix", "Frame", "Map", "centred_intrinsics"]
