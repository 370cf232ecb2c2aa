"""The one error that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class UsageError(ValueError):
    """Bad input or an impossible request. The message names the cause and the remedy."""


def unknown(what: str, name: str, known: Iterable[str]) -> UsageError:
    choices = sorted(known)
    nearest = get_close_matches(name, choices, n=1, cutoff=0.5)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return UsageError(f"Unknown {what} '{name}'.{hint} Choose from: {', '.join(choices)}.")


def listing(items: Iterable[object], most: int = 5, separator: str = ", ") -> str:
    """The first few items and a count of the rest."""
    names = [str(item).encode(errors="backslashreplace").decode() for item in items]  # a file's may not be UTF-8
    rest = f"{separator}and {len(names) - most:,} more" if len(names) > most else ""
    return separator.join(names[:most]) + rest


def not_finite(what: object) -> UsageError:
    return UsageError(
        f"The model gave NaN or infinite values for {what}. Its weights may have diverged (lower lr); "
        "otherwise try --precision fp32."
    )


def require(module: str, purpose: str, extra: str) -> Any:
    """Import an optional library."""
    try:
        return import_module(module)
    except ImportError:
        raise UsageError(f"{purpose} needs {module}: pip install {module}, or cvgl's extra '{extra}'.") from None
