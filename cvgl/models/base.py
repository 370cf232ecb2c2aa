"""What every method is: a LightningModule built from a typed recipe."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from cvgl.errors import UsageError, unknown
from cvgl.files import CONFIGS
from cvgl.hardware import DTYPES, Precision, native_precision
from cvgl.options import Options, read_yaml
from cvgl.registry import name_of

Supervision = Literal["supervised", "unsupervised", "untrained"]


class Method(LightningModule):
    """Subclasses annotate `recipe` with their options' class, and make their network in `build`.

    `Method("quick", image_size=96)` takes a preset and overrides; `Method(recipe)` takes a whole recipe.
    """

    kind: ClassVar[Literal["retrieval", "pose"]]
    supervision: ClassVar[Supervision] = "untrained"
    needs: ClassVar[frozenset[str]] = frozenset()  # of what a dataset offers
    # A YAML file or its contents: `paper` options, further presets that amend them, and `datasets`
    # amendments by dataset and preset.
    presets: ClassVar[Path | Mapping[str, Any]] = {}
    recipe: Options

    def __init__(self, preset: str | Options = "paper", **options: Any) -> None:
        super().__init__()
        base = self.preset_options(preset) if isinstance(preset, str) else preset.model_dump()
        self.recipe = self.recipe_class().parse(amended(base, options))
        self.precision: Precision | None = None  # None: the device's fastest
        self.build()
        self.to(memory_format=torch.channels_last)
        self.eval()

    def build(self) -> None:
        """Create the submodules."""

    @classmethod
    def recipe_class(cls) -> type[Options]:
        owner = next(base for base in cls.__mro__ if "recipe" in inspect.get_annotations(base))
        return inspect.get_annotations(owner, eval_str=True)["recipe"]

    @classmethod
    def preset_options(cls, preset: str, dataset: str | None = None) -> dict[str, Any]:
        given = read_yaml(cls.presets) if isinstance(cls.presets, Path) else cls.presets
        presets = {"paper": {}, "quick": {}, **given}
        for_dataset = presets.pop("datasets", {}).get(dataset, {})
        if preset not in presets:
            raise unknown("preset", preset, presets)
        return presets["paper"] | presets[preset] | for_dataset.get(preset, {})

    @classmethod
    def rename_released(cls, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Give the tensors of a checkpoint that the method's authors released this module's names."""
        raise UsageError(f"{name_of('method', cls)} reads only the model.safetensors files that cvgl writes.")

    @property
    def active_precision(self) -> Precision:
        return self.precision or native_precision(self.device)

    def autocast(self) -> torch.autocast:
        precision = self.active_precision
        return torch.autocast(self.device.type, DTYPES[precision], enabled=precision != "fp32")

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        was_training = self.training
        self.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.train(was_training)


def amended(options: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Asking for epochs lifts a preset's max_steps, which would otherwise silence them."""
    return options | ({"max_steps": None} if "epochs" in overrides and "max_steps" in options else {}) | overrides


def shipped_presets(name: str) -> Path:
    return CONFIGS / "methods" / f"{name}.yaml"


def as_float(images: Tensor) -> Tensor:
    """(..., H, W, 3) uint8 to (..., 3, H, W) in [0, 1], still channels-last in memory."""
    return images.movedim(-1, -3).float().div_(255)
