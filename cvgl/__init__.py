"""One benchmark for cross-view geo-localization."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cvgl.utils.errors import UsageError

if TYPE_CHECKING:
    from cvgl.api import bench, evaluate
    from cvgl.evaluation.features import score
    from cvgl.experiments.datamodule import DataModule
    from cvgl.geometry import Frame, Map
    from cvgl.mapping.locator import locate
    from cvgl.models.storage import load_model
    from cvgl.registry import create_model

__version__ = "0.2.0"
__all__ = [
    "DataModule",
    "Frame",
    "Map",
    "UsageError",
    "bench",
    "create_model",
    "evaluate",
    "load_model",
    "locate",
    "score",
]

# Imported on first use: torch alone takes seconds, which `cvgl list` should not pay.
_HOMES = {
    "DataModule": "experiments.datamodule",
    "Frame": "geometry",
    "Map": "geometry",
    "bench": "api",
    "create_model": "registry",
    "evaluate": "api",
    "load_model": "models.storage",
    "locate": "mapping.locator",
    "score": "evaluation.features",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cvgl' has no attribute {name!r}")
    return getattr(import_module(f"cvgl.{_HOMES[name]}"), name)
