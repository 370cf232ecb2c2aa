"""Typed options, and the YAML that users write them in."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from cvgl.errors import UsageError, unknown


def _as_list(value: object) -> object:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return value if isinstance(value, list | tuple) else [value]


T = TypeVar("T")
Several = Annotated[list[T], BeforeValidator(_as_list)]
"""A list that may also be written as `a,b` or as one bare value."""


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _suggest_nearest_key(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise unknown("option", str(key), cls.model_fields)
        return values

    @classmethod
    def parse(cls, values: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UsageError(explain(error)) from None


def explain(error: ValidationError) -> str:
    lines = []
    for item in error.errors():
        where, message = ".".join(map(str, item["loc"])), item["msg"].removeprefix("Value error, ")
        if item["type"] not in ("missing", "value_error", "json_invalid"):
            message += f" (got {item['input']!r:.60})"
        lines.append(f"{where}: {message}" if where else message)
    return "; ".join(lines)


def read_yaml(source: Path | str) -> Any:
    """Parse a file, or a string as text. YAML 1.2 reads `1e-4` as a number and refuses repeated keys."""
    from ruamel.yaml import YAML, YAMLError

    try:
        return YAML(typ="safe", pure=True).load(source)
    except YAMLError as error:
        raise UsageError(f"{source} is not valid YAML in UTF-8: {error}") from None


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """Turn the command line's `KEY=VALUE` strings into options."""
    options = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not value:
            raise UsageError(f"--set takes KEY=VALUE, such as image_size=128; got '{assignment}'.")
        options[key.strip().replace("-", "_")] = read_yaml(value)
    return options
