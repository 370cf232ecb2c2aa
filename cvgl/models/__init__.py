"""The methods. Each is imported on first use: `from cvgl.models import MFAF`."""

from typing import Any

from cvgl.registry import entries


def __getattr__(name: str) -> Any:
    for entry in entries("method"):
        if entry.attr == name:
            return entry.load()
    raise AttributeError(f"module 'cvgl.models' has no attribute {name!r}")
