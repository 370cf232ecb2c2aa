"""Methods and datasets, found through entry points or in a user's file, and imported only when used."""

import ast
import re
import sys
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any, Literal

from cvgl.utils.errors import UsageError, unknown
from cvgl.utils.files import PACKAGE
from cvgl.utils.user_code import load_class, split_target

if TYPE_CHECKING:
    from cvgl.datasets.base import Dataset
    from cvgl.models.base import Method

Group = Literal["method", "dataset"]

_IN_USE: dict[tuple[Group, str], type] = {}  # the user's own classes, once this process has been given them


class UnknownPlugin(UsageError):
    pass


def canonical(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).casefold()


def entries(group: Group) -> list[EntryPoint]:
    return _entries(group, tuple(sys.path))


@cache
def _entries(group: Group, _: tuple[str, ...]) -> list[EntryPoint]:
    """Reading every installed package's metadata takes tens of milliseconds."""
    return sorted(entry_points(group=f"cvgl.{group}s"), key=lambda entry: entry.name)


def find(group: Group, name: str) -> EntryPoint:
    known = entries(group)
    found = {entry.value: entry for entry in known if canonical(entry.name) == canonical(name)}
    if not found:
        raise UnknownPlugin(f"{unknown(group, name, (entry.name for entry in known))} Or give FILE.py:Class.")
    if len(found) > 1:
        raise UsageError(f"The {group} name '{name}' is claimed by {' and '.join(found)}. Uninstall one.")
    return next(iter(found.values()))


def method_class(name: str) -> "type[Method]":
    return _load("method", name, "recipe_class", "a method of cvgl.models, such as PairedMethod")


def dataset_class(name: str) -> "type[Dataset]":
    return _load("dataset", name, "find_root", "cvgl.datasets.base.Dataset")


def _load(group: Group, name: str, sign: str, base: str) -> Any:
    if target := split_target(name):
        cls = load_class(*target)
        if not hasattr(cls, sign):
            raise UsageError(f"{name} must be a subclass of {base}. For a plain network, use cvgl.evaluate.")
        as_name(group, cls)
        return cls
    if (group, name) in _IN_USE and not _is_registered(group, name):
        return _IN_USE[group, name]
    return find(group, name).load()


def _is_registered(group: Group, name: str) -> bool:
    return any(canonical(entry.name) == canonical(name) for entry in entries(group))


def as_name(group: Group, given: str | type) -> str:
    """A class that is not registered is found by its name from then on, in this process."""
    if not isinstance(given, type):
        return given
    name = name_of(group, given)
    if not _is_registered(group, name):
        _IN_USE[group, name] = given
    return name


def name_of(group: Group, cls: type) -> str:
    """The name under which a class is registered, or failing that its own, which never passes for a registered one."""
    home = cls.__module__.partition(".")[0]
    for entry in entries(group):
        # An entry point may name a package that only imports the class.
        if entry.attr == cls.__qualname__ and entry.module.partition(".")[0] == home and entry.load() is cls:
            return entry.name
    name = cls.__name__.lower()
    return f"own-{name}" if _is_registered(group, name) else name


def summary(entry: EntryPoint) -> str:
    """One line on a plugin, read without importing it."""
    if not entry.module.startswith("cvgl."):
        return f"From {entry.dist.name if entry.dist else entry.module}."
    source = PACKAGE.parent.joinpath(*entry.module.split(".")).with_suffix(".py")
    return (ast.get_docstring(ast.parse(source.read_bytes())) or "").partition("\n")[0]


def create_model(method: str, preset: str = "paper", **options: Any) -> Any:
    """Build a method's LightningModule from a preset; keyword options override the preset's."""
    return method_class(method)(preset, **options)
