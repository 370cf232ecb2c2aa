from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cvgl.cli.shared import OwnMethod, Set
from cvgl.utils.console import say


def export(
    run: Annotated[Path, Argument(help="A run's folder, or a model file.")],
    output: Annotated[Path, Option(help="The .onnx file to write.")] = Path("model.onnx"),
    view: Annotated[str, Option(help="Matters only to a model that treats its views differently.")] = "drone",
    method: OwnMethod = None,
    assignments: Set = None,
) -> None:
    """Write a retrieval model as ONNX, with its normalisation inside and any batch size."""
    from cvgl.models.export import export_onnx
    from cvgl.models.storage import load_model
    from cvgl.utils.yaml import parse_assignments

    model = load_model(run, "cpu", method=method, **parse_assignments(assignments or []))
    export_onnx(model, output, view)
    say("Wrote {}. It takes images of {} x {} px in [0, 1].".format(output, *model.input_size(view)))
