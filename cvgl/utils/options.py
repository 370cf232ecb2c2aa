"""Typed options, and the role that each plays in a run."""

from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from cvgl.utils.errors import UsageError, unknown

T = TypeVar("T")


class Role(Enum):
    """What a change of an option means. A field that declares no role is taken to shape training."""

    NETWORK = "network"  # a new run
    TRAINING = "training"  # a new run
    INFERENCE = "inference"  # a new result of the same run
    EXECUTION = "execution"  # nothing: it must not change what is computed


Network = Annotated[T, Role.NETWORK]
Inference = Annotated[T, Role.INFERENCE]
Execution = Annotated[T, Role.EXECUTION]


def _as_list(value: object) -> object:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return value if isinstance(value, list | tuple) else [value]


Several = Annotated[list[T], BeforeValidator(_as_list)]
"""A list that may also be written as `a,b` or as one bare value."""


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys_and_keep_text(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        checked = dict(values)
        for key, value in values.items():
            if key not in cls.model_fields:
                raise unknown("option", str(key), cls.model_fields)
            if isinstance(value, int | float) and _takes_only_text(cls.model_fields[key].annotation):
                checked[key] = as_written(value)  # a folder may be called 2024 or 1.10
        return checked

    @classmethod
    def parse(cls, values: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UsageError(explain(error)) from None

    @classmethod
    def role(cls, name: str) -> Role:
        declared = [item for item in cls.model_fields[name].metadata if isinstance(item, Role)]
        return declared[-1] if declared else Role.TRAINING

    @classmethod
    def default(cls, name: str) -> Any:
        return cls.model_fields[name].get_default(call_default_factory=True)

    def of_role(self, *roles: Role) -> dict[str, Any]:
        """Those options, as JSON values."""
        return {name: value for name, value in self.model_dump(mode="json").items() if self.role(name) in roles}

    def departures(self, *roles: Role) -> dict[str, Any]:
        """Those that are not at their field's default. A new option with a default changes nothing here."""
        return {
            name: value for name, value in self.of_role(*roles).items() if getattr(self, name) != self.default(name)
        }

    def with_defaults(self, role: Role) -> Self:
        return self.model_copy(update={name: self.default(name) for name in self.of_role(role)})


def as_written(scalar: object) -> str:
    """A value from YAML that turns out to be a name."""
    return str(scalar).lower() if isinstance(scalar, bool) else str(scalar)


def _takes_only_text(annotation: Any) -> bool:
    return annotation in (str, Path) or set(get_args(annotation)) in ({str, type(None)}, {Path, type(None)})


def explain(error: ValidationError) -> str:
    lines = []
    for item in error.errors():
        where, message = ".".join(map(str, item["loc"])), item["msg"].removeprefix("Value error, ")
        if item["type"] not in ("missing", "value_error", "json_invalid"):
            message += f" (got {item['input']!r:.60})"
        lines.append(f"{where}: {message}" if where else message)
    return "; ".join(lines)


def amended(options: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Later options win. Asking for epochs lifts an earlier max_steps, which would otherwise silence them."""
    lifted = {"max_steps": None} if "epochs" in overrides and "max_steps" in options else {}
    return {**options, **lifted, **overrides}
