"""One benchmark for cross-view geo-localization."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cvgl.errors import UsageError

if TYPE_CHECKING:
    from cvgl.mapping.locator import locate
    from cvgl.metrics.scoring import score
    from cvgl.registry import create_model
    from cvgl.rover import Frame, Map
    from cvgl.runner import bench
    from cvgl.weights import load_model

__version__ = "0.1.0"
__all__ = ["Frame", "Map", "UsageError", "bench", "create_model", "load_model", "locate", "score"]

# Imported on first use: torch alone takes seconds, which `cvgl list` should not pay.
_HOMES = {
    "Frame": "rover",
    "Map": "rover",
    "bench": "runner",
    "create_model": "registry",
    "load_model": "weights",
    "locate": "mapping.locator",
    "score": "metrics.scoring",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cvgl' has no attribute {name!r}")
    return getattr(import_module(f"cvgl.{_HOMES[name]}"), name)
