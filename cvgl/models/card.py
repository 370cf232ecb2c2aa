"""What a model file says about itself."""

from typing import Any

from pydantic import BaseModel

FORMAT_VERSION = 2
MODEL_FILE = "model.safetensors"
OWN_DATA = "own data"  # what a model was trained on, if that came as a bare table
FORMAT_1_CODE = "cvgl 0.1.0"  # that release did not identify a method's code
UNCHANGED_CODE = "revision 1"  # of a shipped method that still computes what it did then


class Card(BaseModel):
    """Format 1 lacks the fields from `code` on; their defaults are true of its files."""

    format_version: int = FORMAT_VERSION
    method: str
    preset: str
    recipe: dict[str, Any]
    changes: dict[str, Any]  # where the recipe differs from the preset
    trained_on: list[str] = []
    train_complete: bool = True
    seen_images: str = ""  # the short hashes, between spaces, of every image that it was ever trained on
    lineage: str | None = None  # a hash of all that led to the weights, except the seed
    seed: int = 0
    code: str = FORMAT_1_CODE
    tainted_images: str = ""  # the short hashes of held-out images whose place it was trained on
    caveats: list[str] = []  # where its training was not what its code and recipe say
    checksum: str | None = None  # of the tensors and the other fields


def with_hashes(listed: str, more: Any) -> str:
    return " ".join(sorted({*listed.split(), *more}))
