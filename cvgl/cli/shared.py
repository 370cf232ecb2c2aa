"""Flags that several commands take."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

AsJson = Annotated[bool, Option("--json", help="Print JSON alone on standard output.")]
Root = Annotated[Path | None, Option(help="The dataset's folder; by default $CVGL_DATA/<dataset>.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change an option; repeatable.")]
Runs = Annotated[list[Path] | None, Argument(help="Folders of runs to merge; by default runs.")]
Published = Annotated[bool, Option("--published", help="Add the papers' numbers, marked as quoted.")]
Device = Annotated[str | None, Option(help="A GPU's index, cuda, mps or cpu; by default a CUDA GPU if there is one.")]
Rerank = Annotated[str | None, Option(help="align, k-reciprocal or query-expansion.")]
OwnMethod = Annotated[str | None, Option("--method", metavar="FILE.py:Class", help="The method, if it is your own.")]
Datasets = Annotated[list[str] | None, Option("--dataset", help="Show only this dataset; repeatable.")]
Tasks = Annotated[list[str] | None, Option("--task", help="Show only this task; repeatable.")]
Methods = Annotated[list[str] | None, Option("--method", help="Show only this method; repeatable.")]
Protocols = Annotated[list[str] | None, Option("--protocol", help="Show only this protocol; repeatable.")]
Split = Annotated[str | None, Option("--split", help="test or val.")]
PROTOCOL_HELP = "full, or no-distractors to drop gallery places that no query shows."


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1))


def run_folders(runs: list[Path] | None, published: bool) -> list[Path]:
    if runs:
        return runs
    return [] if published and not Path("runs").exists() else [Path("runs")]
