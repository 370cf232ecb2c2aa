"""One page that needs no network, with tables that sort."""

from collections.abc import Sequence
from typing import Any

from cvgl.reporting.tables import Table, legend_of


def render(tables: Sequence[Table]) -> str:
    return page("leaderboard.html", tables=tables, legend=legend_of(tables))


def page(template: str, **values: Any) -> str:
    from jinja2 import Environment, PackageLoader

    environment = Environment(loader=PackageLoader("cvgl.reporting"), autoescape=True, trim_blocks=True)
    return environment.get_template(template).render(**values)
