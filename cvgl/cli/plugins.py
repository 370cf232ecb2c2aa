import json
from typing import Annotated

from typer import Argument

from cvgl import registry


def list_plugins(
    method: Annotated[str | None, Argument(help="A method, to see the options of its presets.")] = None,
) -> None:
    """List the methods, datasets and suites."""
    from cvgl.reporting.terminal import print_table
    from cvgl.utils.files import CONFIGS
    from cvgl.utils.yaml import read_yaml

    if method:
        cls = registry.method_class(method)
        paper, quick = (
            cls.recipe_class().parse(cls.preset_options(name)).model_dump(mode="json") for name in ("paper", "quick")
        )
        rows = [
            [key, json.dumps(paper[key]), json.dumps(quick[key]), cls.recipe_class().role(key).value] for key in paper
        ]
        print_table(method, ["Option", "paper", "quick", "Role"], rows)
        return
    for group in ("method", "dataset"):
        print_table(
            "",
            [group.title(), ""],
            [[entry.name, registry.summary(entry)] for entry in registry.entries(group)],
        )
    files = sorted((CONFIGS / "suites").glob("*.yaml"))
    print_table("", ["Suite", ""], [[file.stem, read_yaml(file)["description"]] for file in files])
