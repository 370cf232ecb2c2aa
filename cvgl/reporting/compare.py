"""Two runs on the same queries: the paired difference, and where they disagree."""

from pathlib import Path
from typing import Any

import numpy as np

from cvgl.evaluation.predictions import Predictions
from cvgl.experiments.records import Record, Result, read_record, run_folder
from cvgl.metrics.intervals import intervals
from cvgl.metrics.names import headlines
from cvgl.reporting.rows import Scored, measured_row
from cvgl.reporting.terminal import print_table
from cvgl.utils.errors import UsageError, unknown

SUCCESSES = ("R@1", "acc@3px", "MA@50m")  # the first that a task has says which queries are right
SHOWN_QUERIES = 10


def compare_runs(run_a: Path, run_b: Path, metric: str | None = None) -> list[dict[str, Any]]:
    """One entry for each set of conditions that both runs were scored under. Differences are B minus A."""
    record_a, record_b = read_record(run_a), read_record(run_b)
    results_a, results_b = record_a.results, record_b.results
    pairs = [(a, b) for a in results_a for b in results_b if a.conditions == b.conditions]
    if run_folder(run_a).samefile(run_folder(run_b)):  # its own results against each other, as under re-ranking
        pairs = [(a, b) for a, b in pairs if results_a.index(a) < results_b.index(b)] or pairs
    if not pairs:
        described = [
            "; ".join(f"{r.dataset} {r.label} ({r.remarks}, data {r.data_fingerprint[:6]})" for r in results)
            for results in (results_a, results_b)
        ]
        raise UsageError("The runs share no task under the same conditions.\nA: {}\nB: {}".format(*described))
    comparisons = []
    for result_a, result_b in pairs:
        a = _by_content(Predictions.load(run_folder(run_a) / result_a.predictions, result_a.predictions_sha256))
        b = _by_content(Predictions.load(run_folder(run_b) / result_b.predictions, result_b.predictions_sha256))
        if not np.array_equal(a["identity"], b["identity"]):
            raise UsageError(
                f"The rows of {result_a.label} cannot be paired: some features were not matched with the dataset's "
                "files. Score them again with query_paths and gallery_paths in their file."
            )
        name = metric or headlines(result_a.kind, result_a.metrics)[0]
        if name not in (shared := a["means"].keys() & b["means"].keys()):
            raise unknown("metric for a paired comparison", name, sorted(shared))
        difference = b["means"][name] - a["means"][name]
        if np.isnan(difference).any():
            raise UsageError(f"{name} leaves out photos that were not placed, so it cannot be paired. Use MA@50m.")
        success = next(each for each in SUCCESSES if each in a["means"])
        right_a, right_b = a["means"][success] > 0, b["means"][success] > 0
        comparisons.append(
            {
                "task": result_a.label,
                "conditions": result_a.remarks,
                "a_is": _name(record_a, result_a),
                "b_is": _name(record_b, result_b),
                "metric": name,
                "a": result_a.metrics[name],
                "b": result_b.metrics[name],
                "difference": float(difference.mean()),
                "interval": intervals({name: difference}, a["place"]).get(name),
                "right_means": success,
                "only_a_right": a["path"][right_a & ~right_b].tolist(),
                "only_b_right": a["path"][right_b & ~right_a].tolist(),
            }
        )
    return comparisons


def _name(record: Record, result: Result) -> str:
    name = measured_row([Scored(record, result)]).name
    return f"{name}, seed {record.seed}" if record.trained_on else name


def _by_content(predictions: Predictions) -> dict[str, Any]:
    """In an order that two machines agree on, whatever their paths."""
    order = np.argsort(predictions.details["identity"], kind="stable")
    means = {name.replace("error_m", "mean_m"): values[order] for name, values in predictions.outcomes.items()}
    return {"means": means} | {name: predictions.details[name][order] for name in ("path", "place", "identity")}


def print_comparisons(comparisons: list[dict[str, Any]]) -> None:
    for c in comparisons:
        interval = "{:+.2f} to {:+.2f}".format(*c["interval"]) if c["interval"] else "too few places"
        row = [c["metric"], f"{c['a']:.2f}", f"{c['b']:.2f}", f"{c['difference']:+.2f}", interval]
        title = f"{c['task']} ({c['conditions']})\nA: {c['a_is']}\nB: {c['b_is']}"
        print_table(title, ["Metric", "A", "B", "B - A", "95 % interval"], [row])
        for run in "AB":
            paths = c[f"only_{run.lower()}_right"]
            more = " (--json lists them all)" * (len(paths) > SHOWN_QUERIES)
            print(f"Only {run} is right ({c['right_means']}) on {len(paths):,} queries{more}")
            print(*(f"  {path}\n" for path in paths[:SHOWN_QUERIES]), sep="")
