"""Model files. `model.safetensors` holds every weight and the recipe, and none can run code when read."""

from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from cvgl.errors import UsageError, listing
from cvgl.files import StrPath, atomic
from cvgl.hardware import default_device
from cvgl.models.base import Method
from cvgl.options import Options, explain
from cvgl.records import MODEL_FILE
from cvgl.registry import method_class

FORMAT_VERSION = 1


class Card(BaseModel):
    """What a model file says about itself."""

    format_version: int = FORMAT_VERSION
    method: str
    preset: str
    recipe: dict[str, Any]
    changes: dict[str, Any]
    trained_on: list[str]
    train_complete: bool
    seen_images: str = ""  # the short hashes, between spaces, of every image that it was ever trained on
    lineage: str | None = None  # a hash of all that led to the weights, except the seed
    seed: int


def save_model(model: Method, card: Card, path: Path) -> None:
    state = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    with atomic(path) as partial:
        try:
            save_file(state, partial, {"cvgl": card.model_dump_json()})
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None
        partial.chmod(path.parent.stat().st_mode & 0o666)  # safetensors hides its files from colleagues


def read_card(path: Path) -> Card | None:
    """None for weights that cvgl did not write."""
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Give the path of a run's model.safetensors.")
    if path.suffix != ".safetensors":
        return None
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get("cvgl")
        card = Card.model_validate_json(text) if text else None
    except (SafetensorError, ValidationError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise UsageError(f"{path} is damaged, or is no model file: {cause}") from None
    if card and card.format_version > FORMAT_VERSION:
        raise UsageError(f"{path} was written by a newer cvgl. Upgrade cvgl to read it.")
    return card


def restore(cls: type[Method], recipe: Options, path: Path) -> Method:
    """Build a model without downloading anything, and fill every tensor from the file."""
    released = read_card(path) is None
    state = load_file(path) if path.suffix == ".safetensors" else _read_torch_file(path)
    if released:
        state = cls.rename_released(state)
    model = cls(recipe, **({"pretrained": False} if hasattr(recipe, "pretrained") else {}))
    model.recipe = recipe
    try:
        missing, unexpected = model.load_state_dict(state, strict=False)
    except RuntimeError as error:
        faults = [listing((line.strip() for line in str(error).splitlines()[1:]), 2, " ")]
    else:
        faults = [
            f"{kind}: {listing(keys)}" for kind, keys in (("missing", missing), ("unmatched", unexpected)) if keys
        ]
    if faults:
        raise UsageError(
            f"{path} does not fit this {cls.__name__} ({'; '.join(faults)}). "
            "Use the method, backbone and options that it was trained with."
        )
    return model


def load_model(path: StrPath, device: str | torch.device | None = None, **options: Any) -> Any:
    """Rebuild a run's model from its model.safetensors (or its folder), ready for inference."""
    file = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    if (card := read_card(file)) is None:
        raise UsageError(
            f"{file} was not written by cvgl. `cvgl bench --method M --checkpoint {file}` reads authors' "
            "released weights, and saves them as a model.safetensors."
        )
    cls = method_class(card.method)
    return restore(cls, cls.recipe_class().parse(card.recipe | options), file).to(device or default_device())


def _read_torch_file(path: Path) -> dict[str, Tensor]:
    try:
        state = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # refused pickles and damaged archives fail in many ways
        raise UsageError(f"{path} is damaged or holds more than tensors; cvgl never runs pickled code.") from error
    if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
        raise UsageError(f"{path} is not a plain state_dict of tensors.")
    return state
