"""YAML in which nothing that a user typed is lost: `007` and `2024-05-31` stay as they are written."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor

from cvgl.utils.errors import UsageError

MAX_VALUES = 100_000


class _WrittenFloat(float):
    """It prints as it was written, in case it turns out to be a name."""

    text: str

    def __new__(cls, number: float, text: str = "") -> Self:
        self = super().__new__(cls, number)
        self.text = text
        return self

    def __str__(self) -> str:
        return self.text


class _Constructor(SafeConstructor):
    def whole_number(self, node: Any) -> int | str:
        digits = node.value.removeprefix("-")
        plain = digits.isdecimal() and len(digits) < 100 and str(int(node.value)) == node.value
        return int(node.value) if plain else node.value  # an option that takes a number reads the text itself

    def truth(self, node: Any) -> bool | str:
        return {"true": True, "false": False}.get(node.value, node.value)  # a switch reads `True` itself

    def fraction(self, node: Any) -> float | str:
        try:
            return _WrittenFloat(float(node.value), node.value)
        except ValueError:
            return node.value


_Constructor.add_constructor("tag:yaml.org,2002:bool", _Constructor.truth)
_Constructor.add_constructor("tag:yaml.org,2002:int", _Constructor.whole_number)
_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.fraction)
for _tag in ("timestamp", "value", "binary"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_yaml(source: Path | str) -> Any:
    """Parse a file, or a string as text. YAML 1.2 reads `1e-4` as a number and refuses repeated keys."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        contents = yaml.load(source)
        if sum(1 for _ in islice(_values(contents), MAX_VALUES + 1)) > MAX_VALUES:  # as nested aliases can make
            raise ValueError(f"its size is over the limit of {MAX_VALUES:,} values")
        return contents
    except (YAMLError, TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{source} is not valid YAML in UTF-8: {error}") from None


def _values(contents: Any) -> Iterator[Any]:
    yield contents
    if isinstance(contents, dict | list):
        for item in contents.values() if isinstance(contents, dict) else contents:
            yield from _values(item)


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """Turn the command line's `KEY=VALUE` strings into options."""
    options = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not value:
            raise UsageError(f"An option is written KEY=VALUE, such as image_size=128; got '{assignment}'.")
        options[key.strip().replace("-", "_")] = read_yaml(value)
    return options
