"""What every method is: a LightningModule built from a typed recipe."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from cvgl.inference.embedder import tensors_digest
from cvgl.models.card import Card
from cvgl.models.presets import Presets, changes_from, preset_options
from cvgl.models.storage import save_model
from cvgl.registry import as_name, name_of
from cvgl.utils.errors import UsageError
from cvgl.utils.files import StrPath
from cvgl.utils.hardware import Precision, autocast, native_precision, true_to
from cvgl.utils.hashes import digest, file_digests
from cvgl.utils.memory import reuse_freed_memory
from cvgl.utils.options import Options, Role, amended
from cvgl.utils.source import is_shipped, source_digest

Supervision = Literal["supervised", "unsupervised", "untrained"]


class Method(LightningModule):
    """Subclasses annotate `recipe` with their options' class, and make their network in `build`.

    `Method("quick", image_size=96)` takes a preset and overrides; `Method(recipe)` takes a whole recipe.
    """

    # Raised whenever a shipped method comes to compute something else, which makes its stored runs old.
    revision: ClassVar[int] = 1
    supervision: ClassVar[Supervision] = "untrained"
    kinds: ClassVar[tuple[str, ...] | None] = None  # of task that it takes; None: any
    needs: ClassVar[frozenset[str]] = frozenset()  # of what a dataset offers
    presets: ClassVar[Presets] = {}
    fixed_precision: ClassVar[Precision | None] = None  # of a method that has no choice
    recipe: Options

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if not is_shipped(cls):
            source_digest(cls)  # notes its files as they are now, while they are what is running

    def __init__(self, preset: str | Options = "paper", **options: Any) -> None:
        super().__init__()
        base = self.preset_options(preset) if isinstance(preset, str) else preset.model_dump()
        self.recipe = self.recipe_class().parse(amended(base, options))
        self.precision: Precision | None = None  # None: the device's fastest
        name = preset if isinstance(preset, str) else "paper"
        self.card = Card(method=as_name("method", type(self)), preset=name, recipe={}, changes={})
        self.save_hyperparameters({"preset": name, **self.recipe.model_dump(mode="json")})
        reuse_freed_memory()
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
        return preset_options(cls.presets, preset, dataset)

    @classmethod
    def code(cls) -> str:
        """A shipped method is known by its revision, and any other by its source."""
        if is_shipped(cls):
            return f"revision {cls.revision}"
        revisions = [base.revision for base in cls.__mro__ if is_shipped(base) and issubclass(base, Method)]
        return f"source {digest(source_digest(cls, cls.recipe_class()), max(revisions))[:12]}"

    @classmethod
    def notes(cls, recipe: Any) -> list[str]:
        """What a leaderboard must say of this recipe, such as where it stands in for the authors'."""
        return []

    @classmethod
    def rename_released(cls, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Give the tensors of a checkpoint that the method's authors released this module's names."""
        raise UsageError(f"{name_of('method', cls)} reads only the model.safetensors files that cvgl writes.")

    def identity(self) -> str:
        """A hash of all that the model's answers depend on, besides its input."""
        # Any option may be read at inference, whatever role it claims.
        options = self.recipe.departures(Role.NETWORK, Role.TRAINING, Role.INFERENCE)
        weights = tensors_digest(self.state_dict() | dict(self.named_buffers()))
        return digest(self.card.method, self.code(), options, weights, self.active_precision, self.device.type)

    def save(self, path: StrPath) -> None:
        """Write a file that `load_model` and `--checkpoint` read."""
        preset = self.recipe_class().parse(self.preset_options(self.card.preset))
        described: dict[str, Any] = {
            "recipe": storable(self.recipe),
            "changes": changes_from(preset, self.recipe),
            "code": self.code(),
            "caveats": self.caveats(),
            "lineage": tensors_digest(self.state_dict()),  # cvgl cannot know all that led to them
        }
        if not self.card.trained_on and self.supervision != "untrained":
            described["trained_on"] = ["unknown data"]
        save_model(self, self.card.model_copy(update=described), Path(path))

    def caveats(self) -> list[str]:
        return self.card.caveats

    @property
    def active_precision(self) -> Precision:
        return self.fixed_precision or self.precision or native_precision(self.device)

    def autocast(self) -> AbstractContextManager[Any]:
        return autocast(self.device, self.active_precision)

    @contextmanager
    def default_inference(self) -> Iterator[None]:
        """For whatever steers a training: weights must not depend on test-time options."""
        recipe = self.recipe
        self.recipe = recipe.with_defaults(Role.INFERENCE)
        try:
            yield
        finally:
            self.recipe = recipe

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        was_training = self.training
        self.eval()
        try:
            with torch.no_grad(), true_to(self.active_precision):
                yield
        finally:
            self.train(was_training)


def storable(recipe: Options) -> dict[str, Any]:
    """How a run was executed is no part of its model."""
    return recipe.of_role(Role.NETWORK, Role.TRAINING, Role.INFERENCE)


def weight_options(recipe: Options) -> dict[str, Any]:
    """The options that weights depend on. One that names a file counts by that file's contents."""
    files = named_files(recipe)
    hashes = dict(zip(files, file_digests(files), strict=True))
    options = recipe.departures(Role.NETWORK, Role.TRAINING)
    options |= {name: value for name, value in storable(recipe).items() if value in files}  # a default's file too
    return _with_texts(options, lambda text: hashes.get(text, text))


def named_files(recipe: Options) -> list[str]:
    texts: list[str] = []
    _with_texts(recipe.of_role(Role.NETWORK, Role.TRAINING), texts.append)
    return list(filter(os.path.isfile, texts))


def _with_texts(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {name: _with_texts(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
