"""The numbers that the papers print, as boards of their own."""

import csv
from collections import defaultdict

from cvgl.registry import canonical
from cvgl.reporting.leaderboard import Board
from cvgl.reporting.rows import Row
from cvgl.utils.files import CONFIGS

ONE_ANSWER = ("university1652", "sues200")  # for each drone view
WITH_DISTRACTORS = (*ONE_ANSWER, "denseuav")
DOUBTS = ("TYPO", "SUSPECT", "CONFLICT")
# Known from the methods' released evaluators, and for MFAF from its Table 1.
PROTOCOLS = dict.fromkeys(("Sample4Geo", "DAC", "CAMP", "UniABG"), "no-distractors") | dict.fromkeys(
    ("MFAF", "MCCG", "FSRA", "LPN", "University-1652 baseline", "SUES-200 baseline", "DenseUAV baseline"),
    "full",
)


def published_boards() -> list[Board]:
    rows: dict[tuple[str, str, str], dict[tuple[str, str], Row]] = defaultdict(dict)
    with (CONFIGS / "published.csv").open(encoding="utf-8", newline="") as file:
        for cell in csv.DictReader(file):
            method, metric, task = cell["method"], cell["metric"], cell["task"].lower()
            dataset = name if (name := cell["dataset"].lower()) == "gta-uav" else canonical(name)
            protocol = PROTOCOLS.get(method, "unknown") if dataset in WITH_DISTRACTORS else ""
            row = rows[dataset, task, cell["subset"]].setdefault(
                (method, cell["source"]),
                Row(method, cell["source"], cell["backbone"], cell["supervision"], protocol, {}),
            )
            row.metrics[metric] = float(cell["value"])
            if any(doubt in cell["note"] for doubt in DOUBTS):
                row.doubtful.add(metric)
            if cell["note"] and not cell["note"].startswith("PROTOCOL"):
                row.notes.append(f"{metric}: {cell['note']}")
    boards = [
        Board(
            dataset,
            task,
            subset or None,
            "rover" if task == "rover" else "retrieval",
            list(by_source.values()),
        )
        for (dataset, task, subset), by_source in sorted(rows.items())
    ]
    for row in (row for board in boards if board.task == "d2s" and board.dataset in ONE_ANSWER for row in board.rows):
        # With one right answer per query, the official AP cannot exceed this.
        if row.metrics.get("AP", 0) > row.metrics["R@1"] + (100 - row.metrics["R@1"]) / 4 + 0.01:
            row.doubtful.add("AP")
            row.notes.append("AP: too high for this R@1 under the official formula")
    return boards
