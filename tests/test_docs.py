"""The examples and the code in the manual run, and print what the manual shows."""

import json
import re
import runpy
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from pondera.cli.app import app

pytestmark = pytest.mark.models

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A shared corpus, and the examples that other tests or benchmarks run.
EXCLUDED_EXAMPLES = ("harbour", "ray_batch", "ray_serve", "trusted_source")
EXAMPLES = [
    path for path in sorted(ROOT.glob("examples/*.py")) if path.stem not in EXCLUDED_EXAMPLES
]
CODE_AND_OUTPUT = r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?"


def remove_figures(text):
    """Weights and scores differ a little between processors."""
    return re.sub(r"\d+%|\d\.\d\d", "", text).split()


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_shows_the_second_passage_with_a_weight(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert re.search(r"weight: \d+%\s+(> |<text-\w+>\s+)?Aldous Yard", capsys.readouterr().out)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_a_pages_code_runs_and_prints_what_the_page_shows(
    page, tmp_path, monkeypatch, output_store, capsys
):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    namespace, printed = {}, ""
    for code, expected in re.findall(CODE_AND_OUTPUT, page.read_text(), re.DOTALL):
        exec(code, namespace)
        printed += (output := capsys.readouterr().out)
        assert not expected or remove_figures(output) == remove_figures(expected)
    assert printed.strip()


@pytest.mark.parametrize(
    ("column", "options"), [(0, ["--method", "top-k", "--top-n", "2"]), (1, [])]
)
def test_the_readme_table_matches_its_command(column, options, monkeypatch):
    monkeypatch.chdir(ROOT)
    readme = (ROOT / "README.md").read_text()
    command = shlex.split(re.search(r"&& uv run .*?pondera (select .*)", readme)[1])
    passages = json.loads(CliRunner().invoke(app, [*command, *options, "--json"]).stdout)[
        "passages"
    ]
    rows = re.search(r"pondera sends \|\n.*\n((?:\|.*\n)+)", readme)[1].splitlines()
    for row, passage in zip(rows, passages, strict=True):
        weight, cell = re.fullmatch(
            r" (?:\*\*(\d+)%\*\* )?(.*)", row.split("|")[column + 1]
        ).groups()
        assert all(piece.strip() in " ".join(passage["text"].split()) for piece in cell.split("…"))
        assert weight is None or passage["weight"] == pytest.approx(int(weight) / 100, abs=0.05)
    assert ("1887" in str(passages)) == bool(column)
