"""Classes in a user's own file, with nothing installed."""

import importlib
import sys
import traceback
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from cvgl.utils.errors import UsageError, unknown
from cvgl.utils.files import PACKAGE
from cvgl.utils.hashes import digest
from cvgl.utils.source import is_installed, own_modules


def split_target(target: str) -> tuple[str, str] | None:
    """The file and the class of `FILE.py:Class`; None for any other name."""
    if target.endswith(".py"):
        return target, ""
    file, _, name = target.rpartition(":")
    return (file, name) if file.endswith(".py") else None


def load_class(file: str, name: str) -> type:
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise UsageError(f"There is no file {file}. Write FILE.py:Class, such as my.py:Mine.")
    module = _import(path)
    if not isinstance(found := getattr(module, name, None), type):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise unknown(
            f"class of {file} (after a colon)", name, [key for key in own if isinstance(getattr(module, key), type)]
        )
    return found


def _import(path: Path) -> ModuleType:
    """As Python runs a script, the file can import what lies beside it. After an edit it is imported afresh."""
    name = path.stem
    if not name.isidentifier() or name in sys.stdlib_module_names or _origin(name) not in (None, path):
        name = f"cvgl_user_{digest(path)[:12]}"
    if name in sys.modules:
        loaded = {module: text for module, text in own_modules(name).items() if _origin(module)}
        if all(_current_text(module) == text for module, text in loaded.items()):
            return sys.modules[name]
        for module in loaded:
            del sys.modules[module]
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    importlib.invalidate_caches()
    spec = spec_from_file_location(name, path)
    assert spec is not None
    sys.modules[name] = fresh = module_from_spec(spec)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(fresh))  # a cached .pyc can miss a quick edit
    except BaseException:
        del sys.modules[name]
        raise
    own_modules(name)  # notes them as they are now
    return fresh


def _origin(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).resolve() if file else None


def _current_text(module: str) -> bytes | None:
    path = _origin(module)
    return path.read_bytes() if path and path.exists() else None


def came_from_user_code(error: BaseException) -> bool:
    """Whether it was raised in, or passed through, a user's code that cvgl had called."""
    files = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
    inside = [n for n, file in enumerate(files) if file.is_relative_to(PACKAGE)]
    called = files[inside[0] :] if inside else []
    return any(file.is_file() and not file.is_relative_to(PACKAGE) and not is_installed(file) for file in called)
