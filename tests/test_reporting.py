import csv
import re
import shutil
import statistics
import subprocess
from pathlib import Path

import fabricate
import pandas as pd
import pytest
from fabricate import tiny

import cvgl
from cvgl.experiments.records import read_record

HOSTILE = ["<script>document.title='ran'</script>", "=SUM(A1:A9)", "my_net 100% & {x} #1 \\input{x} | *y*", "[red]z"]


@pytest.fixture(scope="module")
def runs(town, tmp_path_factory):
    """Two seeds of one method and one of another, in two folders."""
    out = tmp_path_factory.mktemp("runs")
    jobs = [("mccg", 0, "here"), ("mccg", 1, "there"), ("zeroshot", 0, "here")]
    return out, [
        cvgl.bench(m, "custom", root=town, seed=seed, out=out / where, **tiny(m))[0] for m, seed, where in jobs
    ]


@pytest.fixture
def hostile(runs):
    for n, name in enumerate(HOSTILE):
        record = read_record(runs[1][0]["run"])
        record.method = record.backbone = name
        record.results = record.results[:1]
        record.results[0].metrics["R@1"] = (100, 9, 25, 50)[n]
        record.save(Path(f"runs/{n}"))


@pytest.fixture(scope="module")
def page():
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page(offline=True)


def test_seeds_from_several_folders_merge_and_copies_count_once(cli, runs):
    out, results = runs
    shutil.copytree(out / "there", "copy")
    cli("leaderboard", out / "here", out / "there", "copy", "--output", "board.csv")
    board = pd.read_csv("board.csv").query("task == 'd2s'")
    row, scores = board[board.method == "mccg"].iloc[0], [result["metrics"]["R@1"] for result in results[:2]]
    assert len(board) == 2 and board["R@1"].is_monotonic_decreasing and row.seeds == "0 1"
    assert (row["R@1"], row["R@1_sd"]) == pytest.approx((statistics.mean(scores), statistics.stdev(scores)), abs=1e-3)
    assert row["R@1_low"] <= row["R@1"] <= row["R@1_high"] and row.images_per_s > 0


def test_quoted_numbers_stay_apart_with_their_doubts_and_protocols(cli, runs):
    cli("leaderboard", runs[0], "--published", "--output", "board.csv", "--output", "board.md")
    quoted = pd.read_csv("board.csv").query("origin == 'quoted'")
    assert quoted["rank"].isna().all() and "OrienterNet" in set(quoted.method)
    assert set(quoted.protocol[quoted.method == "UniABG"]) == {"no-distractors"}
    assert set(quoted.protocol[quoted.method == "SDPL"]) == {"unknown"}
    text = Path("board.md").read_text()
    assert "| 95.22? |" in text and "| 90.33? |" in text and "| 93.62 |" in text


def test_names_stay_text_in_csv_markdown_and_the_terminal(cli, hostile):
    assert "[red]z" in cli("leaderboard").out
    cli("leaderboard", "--output", "board.csv", "--output", "board.md")
    with Path("board.csv").open() as file:
        assert {row["method"] for row in csv.DictReader(file)} == {
            "'" * name.startswith("=") + name for name in HOSTILE
        }
    rows = [line for line in Path("board.md").read_text().splitlines() if line.startswith("|")]
    assert len({len(re.findall(r"(?<!\\)\|", row)) for row in rows}) == 1 and "<script>" not in "".join(rows)


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_latex_compiles_and_names_stay_text(cli, hostile):
    cli("leaderboard", "--published", "--output", "board.tex")
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "board.tex"], check=True)
    text = subprocess.check_output(["pdftotext", "-layout", "board.pdf", "-"], text=True)
    assert all(part in text for part in ("<script>", "=SUM(A1:A9)", "net 100% & {x} #1 \\input{x}", "[red]z"))
    assert r"\textbf{100.00}" in Path("board.tex").read_text()


def test_the_page_sorts_in_a_browser_and_names_stay_text(cli, hostile, page):
    cli("leaderboard", "--output", "board.html")
    page.goto(Path("board.html").resolve().as_uri())

    def column(n):
        return page.locator(f"tbody td:nth-child({n})").all_text_contents()

    assert page.title() == "cvgl leaderboard" and set(column(1)) == set(HOSTILE)
    assert column(3) == ["100.00", "50.00", "25.00", "9.00"]
    page.get_by_role("button", name="R@1", exact=True).click()
    assert column(3) == ["9.00", "25.00", "50.00", "100.00"] and column(1)[0] == HOSTILE[1]
    page.locator("th[aria-sort] button").click()
    assert column(3) == ["100.00", "50.00", "25.00", "9.00"]


def test_compare_pairs_queries_by_content(cli, runs, town, tmp_path):
    a, _, b = runs[1]
    (found, _) = cli("compare", a["run"], b["run"], "--json").json
    assert found["difference"] == pytest.approx(b["metrics"]["R@1"] - a["metrics"]["R@1"])
    assert found["difference"] == pytest.approx(100 * (len(found["only_b_right"]) - len(found["only_a_right"])) / 21)
    assert found["interval"][0] <= found["difference"] <= found["interval"][1]
    assert "Only A is right" in cli("compare", a["run"], b["run"], "--metric", "AP").out

    root = shutil.copytree(town, tmp_path / "shuffled")
    pd.read_csv(root / "manifest.csv", dtype=str).sample(frac=1, random_state=0).to_csv(
        root / "manifest.csv", index=False
    )
    same = cvgl.bench("mccg", "custom", root=root, checkpoint=Path(a["run"]) / "model.safetensors")[0]
    (found, _) = cli("compare", a["run"], same["run"], "--json").json
    assert (found["interval"], found["only_a_right"], found["only_b_right"]) == ([0, 0], [], [])

    other = cvgl.bench("zeroshot", "custom", root=town, split="val", **tiny("zeroshot"))[0]
    assert "share no task" in cli("compare", a["run"], other["run"], status=2).err


@pytest.mark.parametrize(
    ("method", "dataset", "figures"),
    [
        ("mfaf", "custom", {"losses", "recall", "top5", "tsne", "heat"}),
        ("warg", "yutu2", {"losses", "errors", "probability", "graph", "saliency", "similarity"}),
        ("zeroshot", "yutu2", {"errors", "probability"}),
    ],
)
def test_a_report_is_one_offline_page(cli, town, traverse, page, method, dataset, figures):
    root = shutil.copytree(town if dataset == "custom" else traverse, "before")
    run = Path(cvgl.bench(method, dataset, root=root, **tiny(method))[0]["run"])
    report = cli("report", run, "--root", Path(root).rename("after")).out.strip()
    files = list(run.glob("figures/*.png"))
    assert {path.stem.rpartition("-")[2] for path in files} == figures
    assert method != "mfaf" or "12 x 12 cells" in Path(report).read_text()
    page.goto(Path(shutil.copy(report, ".")).resolve().as_uri())
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 300).length") == len(files)


@pytest.fixture(scope="module")
def ablation(tmp_path_factory):
    """Two seeds of a switch on SUES-200's four heights, and an untrained baseline at another size."""
    home = tmp_path_factory.mktemp("ablation")
    job = {"dataset": "sues200", "root": fabricate.sues200(home / "S"), "out": home / "runs", "tasks": "d2s"}
    trained = [
        cvgl.bench("mfaf", seed=seed, **job, **tiny("mfaf", fsa=fsa, max_steps=0))
        for fsa in (True, False)
        for seed in (0, 1)
    ]
    for perturb in (None, "blur:3", "blur:9"):
        cvgl.bench("zeroshot", perturb=perturb, **job, **tiny("zeroshot", image_size=32))
    return home / "runs", trained


def test_the_papers_table_has_methods_down_and_heights_across(cli, ablation):
    runs, trained = ablation
    flags = ["--published", "--metric", "AP", "--column", "flops", "--column", "dimensions"]
    cli("table", runs, *flags, *(part for suffix in ("csv", "md", "tex") for part in ("--output", f"table.{suffix}")))
    table = pd.read_csv("table.csv")
    measured = table[table.origin == "measured"].set_index(["Method", "fsa"])
    scores = [results[3]["metrics"]["AP"] for results in trained[2:]]
    assert len(measured) == 3 and [name for name in table if name.endswith("AP")] == [
        f"{h}m AP" for h in (150, 200, 250, 300)
    ]
    row = measured.loc["mfaf", False]
    assert (row["300m AP"], row["300m AP sd"]) == pytest.approx(
        (statistics.mean(scores), statistics.stdev(scores)), abs=1e-3
    )
    assert (row["Dim."], row["Test-time"], set(measured["Input (px)"])) == (1536, "mirror", {32, 64}) and row.GFLOPs > 0
    text = Path("table.md").read_text()
    assert text.index("\N{CHECK MARK}") < text.rindex("**") < text.index("Quoted from papers") < text.index("UniABG")
    if shutil.which("pdflatex"):
        preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}"
        Path("paper.tex").write_text(preamble + r"\begin{document}x\input{table}\end{document}")
        subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"], check=True)
    cli("table", runs, "--hide", "Input (px)", "--output", "short.md")
    assert Path("short.md").read_text().count("Input (px)") == 1 and "differ in: Input" in Path("short.md").read_text()
    assert "Did you mean 'R@1'" in cli("table", runs, "--metric", "r@1", status=2).err


def test_several_runs_share_one_plot(cli, ablation):
    cli("plot", ablation[0], "--output", "recall.svg", "--output", "recall.pdf")
    cli("plot", ablation[0], "--robustness", "--output", "robustness.svg")
    assert all(name in Path("recall.svg").read_text() for name in ("fsa=false", "zeroshot", "sues200 d2s 300m"))
    assert "blur" in Path("robustness.svg").read_text() and Path("recall.pdf").read_bytes().startswith(b"%PDF")


def test_the_leaderboard_fits_a_laptops_screen(cli, ablation, runs, page):
    cli("leaderboard", ablation[0], runs[0], "--published", "--output", "board.html")
    page.set_viewport_size({"width": 1300, "height": 800})
    page.goto(Path("board.html").resolve().as_uri())
    assert page.evaluate("[...document.querySelectorAll('.scroll')].every(box => box.scrollWidth <= box.clientWidth)")
