"""Model files. `model.safetensors` holds every weight and the recipe, and none can run code when read."""

import errno
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from cvgl.inference.embedder import tensors_digest
from cvgl.models.card import FORMAT_VERSION, MODEL_FILE, Card
from cvgl.models.parts.backbone import StartingWeights
from cvgl.registry import UnknownPlugin, as_name, method_class
from cvgl.utils.errors import UsageError, listing
from cvgl.utils.files import StrPath, atomic
from cvgl.utils.hardware import default_device
from cvgl.utils.hashes import digest
from cvgl.utils.options import Options, explain

if TYPE_CHECKING:
    from cvgl.models.base import Method


def save_model(model: nn.Module, card: Card, path: Path) -> None:
    if path.suffix != ".safetensors":
        raise UsageError(f"A model file's name must end in .safetensors; got {path}.")
    # Copies, because safetensors refuses tied weights.
    state = {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in model.state_dict().items()
    }
    fields = card.model_dump(mode="json") | {"format_version": FORMAT_VERSION}
    fields["checksum"] = _checksum(fields, state)
    with atomic(path) as partial:
        try:
            save_file(state, partial, {"cvgl": json.dumps(fields)})
        except SafetensorError as error:
            raise OSError(errno.EIO, str(error)) from None
        partial.chmod(path.parent.stat().st_mode & 0o666)  # safetensors hides its files from colleagues


def read_card(path: Path) -> Card | None:
    """None for weights that cvgl did not write."""
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Give the path of a run's model.safetensors.")
    if (fields := _card_fields(path)) is None:
        return None
    if isinstance(fields.get("format_version"), int) and fields["format_version"] > FORMAT_VERSION:
        raise UsageError(f"{path} was written by a newer cvgl. Upgrade cvgl to read it.")
    try:
        return Card.model_validate(fields)
    except ValidationError as error:
        raise _damaged(path, explain(error)) from None


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Checked against the file's checksum, from format 2 on."""
    if path.suffix != ".safetensors":
        return _read_torch_file(path)
    fields, state = _card_fields(path), load_file(path)
    unchecked = fields is None or (fields.get("format_version") == 1 and "checksum" not in fields)
    if fields and not unchecked and fields.get("checksum") != _checksum(fields, state):
        raise _damaged(path, "its contents do not match its checksum")
    return state


def restore(cls: "type[Method]", recipe: Options, path: Path) -> "Method":
    """Build a model without reading its starting weights, and fill every tensor from the file."""
    card, state = read_card(path), read_tensors(path)
    model = cls(recipe.without_starting_weights() if isinstance(recipe, StartingWeights) else recipe)
    model.recipe = recipe
    if card:
        model.card = card
    else:
        state = cls.rename_released(state)
    try:
        missing, unexpected = model.load_state_dict(state, strict=False)
    except RuntimeError as error:
        faults = [listing((line.strip() for line in str(error).splitlines()[1:]), 2, " ")]
    else:
        kinds = {"missing": missing, "unmatched": unexpected}
        faults = [f"{kind}: {listing(keys)}" for kind, keys in kinds.items() if keys]
    if faults:
        raise UsageError(
            f"{path} does not fit this {cls.__name__} ({'; '.join(faults)}). "
            "Use the method, backbone and options that it was trained with."
        )
    return model


def model_file(path: StrPath) -> Path:
    """A run's folder stands for its model."""
    if not Path(path).is_dir():
        return Path(path)
    if not (file := Path(path) / MODEL_FILE).exists():
        raise UsageError(f"{path} has no {MODEL_FILE}. Runs of `evaluate` or `score`, and unfinished ones, have none.")
    return file


def load_model(
    path: StrPath, device: str | torch.device | None = None, *, method: str | type | None = None, **options: Any
) -> Any:
    """Rebuild a run's model from its model.safetensors (or its folder), ready for inference.

    A file never says which code to run, so a method of your own needs `method`: its class, or FILE.py:Class.
    """
    file = model_file(path)
    if (card := read_card(file)) is None:
        raise UsageError(
            f"{file} was not written by cvgl. `cvgl bench --method M --checkpoint {file}` reads authors' "
            "released weights, and saves them as a model.safetensors."
        )
    try:
        cls = method_class(as_name("method", method or card.method))
    except UnknownPlugin:
        if method:
            raise
        raise UnknownPlugin(
            f"{file} holds a {card.method} model, whose code cvgl does not have. Name it as the method: FILE.py:Class."
        ) from None
    return restore(cls, cls.recipe_class().parse(card.recipe | options), file).to(device or default_device())


def _card_fields(path: Path) -> dict[str, Any] | None:
    if path.suffix != ".safetensors":
        return None
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get("cvgl")
        return dict(json.loads(text)) if text else None
    except (SafetensorError, ValueError, TypeError) as error:
        raise _damaged(path, error) from None


def _checksum(fields: Mapping[str, Any], state: Mapping[str, Tensor]) -> str:
    return digest({name: value for name, value in fields.items() if name != "checksum"}, tensors_digest(state))


def _damaged(path: Path, cause: object) -> UsageError:
    return UsageError(f"{path} is damaged, or is no model file: {cause}. Restore it, or delete it to make it again.")


def _read_torch_file(path: Path) -> dict[str, Tensor]:
    try:
        state = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # refused pickles and damaged archives fail in many ways
        raise UsageError(f"{path} is damaged or holds more than tensors; cvgl never runs pickled code.") from error
    if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
        raise UsageError(f"{path} is not a plain state_dict of tensors.")
    return state
