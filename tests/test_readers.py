"""Properties of the readers of files that users type. The examples are seeded, so every run tries the same ones."""

import csv
import io
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cvgl import UsageError
from cvgl.datasets.tables import Table
from cvgl.experiments.suites import load_suite

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
COLUMNS = ["path", "view", "split", "place"]
cells = st.text("ab 07é图,;'\"\t=.-", min_size=1, max_size=8).map(str.strip).filter(bool)
tables = st.lists(st.lists(cells, min_size=4, max_size=4), min_size=1, max_size=6)


@seeded
@given(
    rows=tables,
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.lists(
        st.sampled_from(["Survey, 2024; draft", "", ",,,", "sep=;", '"A title', "# path of the flight"]), max_size=3
    ),
    mark=st.sampled_from(["", "\ufeff"]),
    comment=st.sampled_from(["", "two\nlines", 'a 5" gap']),
    order=st.permutations(range(5)),
)
def test_a_table_reads_back_however_it_was_saved(rows, delimiter, newline, quoting, above, mark, comment, order):
    text = io.StringIO()
    written = [[*map(str.title, COLUMNS), "Comment"], *([*row, comment] for row in rows)]
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n", quoting=quoting)
    writer.writerows([row[n] for n in order] for row in written)
    contents = mark + "".join(f"{line}\n" for line in above) + text.getvalue()
    Path("table.csv").write_bytes(contents.replace("\n", newline).encode())
    table = Table(Path("table.csv"), COLUMNS)
    assert table.cells[COLUMNS].to_numpy().tolist() == rows
    assert table.cells.index.tolist() == [len(above) + 2 + n * (1 + comment.count("\n")) for n in range(len(rows))]


@seeded
@given(st.integers(2, 30), st.data())
def test_stray_quotes_never_cost_a_row_silently(count, data):
    rows = [[f"{n}.jpg", "drone", "test", str(n), "fine"] for n in range(count)]
    strays = st.tuples(st.integers(0, count - 1), st.integers(0, 4), st.sampled_from(['"{}', '{}"']))
    for row, column, form in data.draw(st.lists(strays, min_size=1, max_size=3)):
        rows[row][column] = form.format(rows[row][column])
    Path("table.csv").write_text("".join(",".join(row) + "\n" for row in [[*COLUMNS, "note"], *rows]))
    try:
        assert len(Table(Path("table.csv"), COLUMNS).cells) == count
    except UsageError as error:
        assert "line " in str(error)


@seeded
@given(st.binary(max_size=200))
def test_any_bytes_give_a_table_or_a_message(junk):
    Path("table.csv").write_bytes(",".join(COLUMNS).encode() + b"\n" + junk)
    try:
        assert list(Table(Path("table.csv"), COLUMNS).cells) == COLUMNS
    except UsageError as error:
        assert "table.csv" in str(error)


@seeded
@given(
    st.from_regex(r"[0-9][0-9_.:exo+-]{0,9}[0-9]|20[0-9]{2}-[0-9]{2}-[0-9]{2}|true|False|TRUE|no|\.inf", fullmatch=True)
)
def test_a_suite_keeps_a_name_as_it_is_written(name):
    Path("suite.yaml").write_text(
        f"description: {name}\nruns:\n- method: zeroshot\n  dataset: custom\n  root: {name}\n"
    )
    assert load_suite("suite.yaml", {}, {})[0].jobs[0].root == Path(name)


values = st.recursive(
    st.sampled_from(["1", "007", "2024-05-31", "null", "true", "1e-4", "x", "''", "custom", ".nan", "!!binary aGk="]),
    lambda inner: st.builds("[{}, {}]".format, inner, inner) | st.builds("{{{}: {}}}".format, inner, inner),
    max_leaves=4,
)


@seeded
@given(st.sampled_from(["root", "seed", "set", "preset", "train_on", "perturb", "init", "1"]), values, st.booleans())
def test_any_value_in_a_suite_gives_jobs_or_a_message(key, value, as_option):
    entry = f"set: {{lr: {value}}}" if as_option else f"{key}: {value}"
    Path("suite.yaml").write_text(f"runs: [{{method: mfaf, dataset: custom, {entry}}}]")
    try:
        assert all(step.model_dump_json() for step in load_suite("suite.yaml", {}, {}))
    except UsageError as error:
        assert "suite.yaml" in str(error)


def test_decimal_commas_do_not_hide_under_a_headers_trailing_commas(tmp_path):
    (tmp_path / "table.csv").write_text("lat,lon,,\n45,51,7,62\n")
    with pytest.raises(UsageError, match="line 2: more cells"):
        Table(tmp_path / "table.csv", ["lat", "lon"])


def test_a_suite_of_nested_aliases_is_refused_at_once():
    levels = "".join(f"    a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    Path("suite.yaml").write_text(f"defaults:\n  set:\n    a0: &a0 [1]\n{levels}runs: [{{set: {{lr: [*a12]}}}}]")
    with pytest.raises(UsageError, match="over the limit"):
        load_suite("suite.yaml", {}, {})
