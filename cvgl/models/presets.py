"""Named recipes. `paper` is the base, other presets amend it, and `datasets` amends those for a dataset[/subset]."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from cvgl.utils.errors import unknown
from cvgl.utils.files import CONFIGS
from cvgl.utils.options import Options, Role, amended
from cvgl.utils.yaml import read_yaml

Presets = Path | Mapping[str, Any]
"""A YAML file or its contents. A preset may start from a block of configs/shared.yaml, which it names as `like`."""


def shipped_presets(name: str) -> Path:
    return CONFIGS / "methods" / f"{name}.yaml"


def preset_options(given: Presets, preset: str, dataset: str | None = None) -> dict[str, Any]:
    presets = {"paper": {}, "quick": {}, **(_parsed(given.read_text("utf-8")) if isinstance(given, Path) else given)}
    by_dataset = presets.pop("datasets", {})
    if preset not in presets:
        raise unknown("preset", preset, presets)
    options = amended(_expanded(presets["paper"]), _expanded(presets[preset]))
    for name in dict.fromkeys([dataset.partition("/")[0], dataset] if dataset else []):
        options = amended(options, by_dataset.get(name, {}).get(preset, {}))
    return options


def changes_from(preset: Options, recipe: Options) -> dict[str, Any]:
    """What a table must say beside the preset's name."""
    unchanged = preset.model_dump(mode="json")
    options = recipe.of_role(Role.NETWORK, Role.TRAINING, Role.INFERENCE)
    return {name: value for name, value in options.items() if value != unchanged[name]}


def _expanded(options: Mapping[str, Any]) -> dict[str, Any]:
    own = dict(options)
    if like := own.pop("like", None):
        return _parsed((CONFIGS / "shared.yaml").read_text("utf-8"))[like] | own
    return own


_parsed = cache(read_yaml)
