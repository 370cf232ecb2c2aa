"""Methods and datasets, found through entry points or in a user's file, and imported only when used."""

import ast
import re
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any, Literal

from cvgl.utils.errors import UsageError, unknown
from cvgl.utils.files import PACKAGE

if TYPE_CHECKING:
    from cvgl.datasets.base import Dataset
    from cvgl.models.base import Method

Group = Literal["method", "dataset"]


def canonical(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).casefold()


def entries(group: Group) -> list[EntryPoint]:
    return sorted(entry_points(group=f"cvgl.{group}s"), key=lambda entry: entry.name)


def find(group: Group, name: str) -> EntryPoint:
    known = entries(group)
    found = {entry.value: entry for entry in known if canonical(entry.name) == canonical(name)}
    if not found:
        raise unknown(group, name, (entry.name for entry in known))
    if len(found) > 1:
        raise UsageError(f"The {group} name '{name}' is claimed by {' and '.join(found)}. Uninstall one.")
    return next(iter(found.values()))


def method_class(name: str) -> "type[Method]":
    return find("method", name).load()


def dataset_class(name: str) -> "type[Dataset]":
    return find("dataset", name).load()


def name_of(group: Group, cls: type) -> str:
    """The name under which a class is registered, or failing that its own."""
    home = cls.__module__.partition(".")[0]
    for entry in entries(group):
        # An entry point may name a package that only imports the class.
        if entry.attr == cls.__qualname__ and entry.module.partition(".")[0] == home and entry.load() is cls:
            return entry.name
    return cls.__name__.lower()


def summary(entry: EntryPoint) -> str:
    """One line on a plugin, read without importing it."""
    if not entry.module.startswith("cvgl."):
        return f"From {entry.dist.name if entry.dist else entry.module}."
    source = PACKAGE.parent.joinpath(*entry.module.split(".")).with_suffix(".py")
    return (ast.get_docstring(ast.parse(source.read_bytes())) or "").partition("\n")[0]


def create_model(method: str, preset: str = "paper", **options: Any) -> Any:
    """Build a method's LightningModule from a preset; keyword options override the preset's."""
    return method_class(method)(preset, **options)
