"""What a metric's name says about it. Tables need this, and no arrays."""

from collections.abc import Iterable

WEATHERS = ("normal", "fog", "rain", "snow", "fog+rain", "fog+snow", "rain+snow", "dark", "over-exposure", "wind")
HEADLINES = {
    "retrieval": ("R@1", "R@5", "R@10", "R@1%", "AP", "hit_rate", "SDM@1", "Dis@1", "median_m"),
    "rover": ("mean_m", "median_m", "MA@1m", "acc@3px", "coverage"),
    "locate": ("MA@50m", "MA@20m", "MA@5m", "placed", "median_m", "coverage"),
}


def headlines(kind: str, available: Iterable[str]) -> list[str]:
    """The metrics that tables show for a kind of task. The first decides the ranking."""
    names = list(dict.fromkeys(available))
    return [name for name in HEADLINES.get(kind, names) if name in names] or names[:1]


def lower_is_better(metric: str) -> bool:
    """Those in metres. All others are percentages."""
    return metric.endswith("_m") or metric.startswith("Dis@")


def amount_order(amount: str) -> float:
    """Where a perturbation's amount, or a weather, stands on an axis."""
    names = [*WEATHERS, "mean"]
    return names.index(amount) if amount in names else float(amount or 0)
