"""The identity of a user's code: its source, with the user's own modules that it imports.

Comments and layout do not count, nor do installed libraries. A module counts as it was when it was imported, so a
file that is edited while its old code is still running does not lend that code its name.
"""

import ast
import dis
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import packages_distributions
from importlib.util import find_spec, resolve_name
from logging import Logger
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from cvgl.utils.hashes import digest

MODULE_PARTS = ("_modules", "_parameters", "_buffers")  # where an nn.Module keeps its attributes

_imported: dict[str, tuple[ModuleSpec, bytes]] = {}  # each loaded module's file, when it was first seen


def is_shipped(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "cvgl"


def source_digest(*classes: type) -> str:
    """A hash of the code behind these classes. The first one's own package counts even if it is installed."""
    home = classes[0].__module__.partition(".")[0]
    parts: list[Any] = [cls.__qualname__ for cls in classes]
    modules: set[str] = set()
    for base in (base for cls in classes for base in cls.__mro__):
        parts += _live_parts(base, modules, {})
    files = _own_modules(modules, home)
    return digest(parts, sorted(digest(_tidied(text)) for text in files.values()))


def values_digest(*values: Any) -> str:
    """A hash of objects in memory: their settings, and the user's own code behind them."""
    modules: set[str] = set()
    parts = _live_parts(values, modules, {})
    return digest(parts, sorted(digest(_tidied(text)) for text in _own_modules(modules, "").values()))


def own_modules(module: str) -> dict[str, bytes]:
    """That module, and the user's own that it imports, with their source as it was loaded."""
    return _own_modules([module], module.partition(".")[0])


def _own_modules(names: Iterable[str], home: str) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    todo, seen = list(names), set()
    while todo:
        if (name := todo.pop()) in seen:
            continue
        seen.add(name)
        spec = _spec(name)
        if spec is None or not spec.has_location or not _is_own(name, Path(spec.origin or ""), home):
            continue
        found[name] = _as_imported(name, spec)
        todo += [name.rpartition(".")[0], *_imports(found[name], spec.parent or "")]
    return found


def _spec(name: str) -> ModuleSpec | None:
    """Without importing anything. A name such as `package.function` has none."""
    package, _, _ = name.rpartition(".")
    if name in ("", "__main__") or name.partition(".")[0] == "cvgl":
        return None
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if not package:
        return find_spec(name)
    parent = _spec(package)
    folders = parent and parent.submodule_search_locations
    return PathFinder.find_spec(name, list(folders)) if folders else None


def _is_own(name: str, file: Path, home: str) -> bool:
    top = name.partition(".")[0]
    if top in sys.stdlib_module_names and is_installed(file):
        return False
    if top == home or not is_installed(file):
        return True
    home_spec = _spec(home)
    if home_spec is None or not is_installed(Path(home_spec.origin or "")):
        return False
    return bool(set(_distributions().get(top, ())) & set(_distributions().get(home, ())))


_distributions = cache(packages_distributions)


def is_installed(file: Path) -> bool:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(file.is_relative_to(folder) for folder in folders)


def _as_imported(name: str, spec: ModuleSpec) -> bytes:
    if name in _imported and _imported[name][0] is spec:  # a reload makes a new spec
        return _imported[name][1]
    text = Path(spec.origin or "").read_bytes()
    if name in sys.modules:
        _imported[name] = spec, text
    return text


def _parsed(text: bytes) -> ast.Module | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):  # a compiled extension, or a module that has yet to fail on import
        return None


def _tidied(text: bytes) -> str:
    tree = _parsed(text)
    return ast.unparse(tree) if tree else text.hex()


def _imports(text: bytes, package: str) -> Iterator[str]:
    """Everything that could be a module, imports inside functions included."""
    for node in ast.walk(_parsed(text) or ast.Pass()):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            yield from (str(name.value) for name in node.args[:1] if isinstance(name, ast.Constant))


def _live_parts(value: Any, modules: set[str], seen: dict[int, Any]) -> list[Any]:
    """Describe code that has no module file of its own, as in a script or a notebook, by all that it refers to.

    Modules that it reaches are added to `modules`.
    """
    if value is None or isinstance(value, bool | int | float | str | bytes | Path):
        return [repr(value)]
    if isinstance(value, tuple) and all(isinstance(item, int | float) for item in value):
        return [repr(value)]
    if id(value) in seen:
        return [getattr(value, "__name__", None)] if isinstance(value, type | FunctionType) else []
    seen[id(value)] = value  # which also keeps its id from being given to another
    if isinstance(value, ModuleType):
        modules.add(value.__name__)
        return []
    if isinstance(value, type | FunctionType) and _has_file(value):
        modules.add(value.__module__)
        return [value.__name__]
    return [part for member in _members(value, modules) for part in _live_parts(member, modules, seen)]


def _has_file(value: type | FunctionType) -> bool:
    """What is made inside a function may close over anything, so its file does not define it."""
    name = value.__module__ or ""
    if name.partition(".")[0] == "cvgl":
        return True
    spec = _spec(name) if name in sys.modules else None
    if spec is None or (name == "builtins" and isinstance(value, FunctionType)):
        return False
    return "<locals>" not in value.__qualname__ or is_installed(Path(spec.origin or ""))


def _members(value: Any, modules: set[str]) -> Iterable[Any]:
    if isinstance(value, type):
        public = {name: member for name, member in vars(value).items() if callable(member) or name[:2] != "__"}
        fields = [repr(field) for field in getattr(value, "model_fields", {}).items()]
        return [*value.__bases__, *fields, *(item for pair in public.items() for item in pair)]
    if isinstance(value, FunctionType):
        codes = list(_nested(value.__code__))
        names = [name for code in codes for name in code.co_names]
        steps = (step for code in codes for step in dis.get_instructions(code))
        modules.update(step.argval for step in steps if step.opname == "IMPORT_NAME")
        constants = [constant for code in codes for constant in code.co_consts if not isinstance(constant, CodeType)]
        used = [value.__globals__[name] for name in names if name in value.__globals__]
        cells = [cell.cell_contents for cell in value.__closure__ or () if "empty" not in repr(cell)]
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).items()]
        return [*(code.co_code for code in codes), *names, *constants, *used, *cells, *defaults]
    if isinstance(value, Mapping):
        return [item for pair in value.items() for item in pair]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, property):
        return [value.fget]
    if hasattr(value, "tolist"):  # arrays and tensors
        return [digest(value.tolist())]
    if isinstance(value, MethodType):
        return [value.__func__]
    if isinstance(value, BuiltinFunctionType | Enum) or type(value).__name__ == "dtype":
        return [getattr(value, "__qualname__", None) or str(value)]
    wrapped = (getattr(value, name, None) for name in ("__wrapped__", "func", "args", "keywords"))
    return [type(value), *wrapped, _settings(value)]


def _settings(value: Any) -> dict[str, Any]:
    """The attributes of such objects as parsed arguments, a configuration or a loss."""
    if isinstance(value, Logger):
        return {}
    names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
    kept = (name for name in names if name in MODULE_PARTS or (name[0] != "_" and name != "training"))
    return {name: getattr(value, name, None) for name in kept}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
