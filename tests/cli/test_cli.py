import json
import re
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.testing import CliRunner

from harbour import PASSAGES, QUESTION
from pondera.cli.app import app
from ray_batch import add_context, read_rows

pytestmark = pytest.mark.models

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_ray_example_keeps_a_numeric_query_as_text():
    lines = [json.dumps({"query": query, "passages": ["Error 404."]}) for query in ("007", 404)]
    rows = read_rows({"bytes": "\r\n\r\n".join(lines).encode("utf-8-sig")})
    result = add_context({key: [row[key] for row in rows] for key in rows[0]})
    assert result["query"] == ["007", "404"]
    assert "Error 404." in result["context"][1]


def test_tune_writes_a_file_that_evaluate_loads(tmp_path, output_store):
    data, out, plot = EXAMPLES / "labelled.jsonl", tmp_path / "s.json", tmp_path / "p.png"
    output = run_cli("tune", data, "--out", out).stdout
    assert "Too few questions to tell" in output
    assert output.endswith("The file is not recommended: keep the settings that you have.\n")
    assert "--force" in run_cli("tune", data, "--out", out).stderr
    result = run_cli("evaluate", data, "--settings", out, "--json", "--selective", "--plot", plot)
    report = json.loads(result.stdout)
    assert report["methods"]["tuned"]["complete"]["mean"] > 0.7
    assert "DUAL-RANK" in report["selective"]
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_tune_does_not_overwrite_its_input(tmp_path):
    (data := tmp_path / "labels.jsonl").write_text("mine")
    assert "one of the inputs" in run_cli("tune", data, "--out", data, "--force").stderr
    assert data.read_text() == "mine"


def test_evaluate_reports_its_setup_and_a_small_sample(tmp_path, output_store):
    rows = [("Can I bring [bold]my dog?\x1b[2J", [9]), ("Is there a casino?", [])]
    lines = [
        json.dumps({"query": query, "passages": PASSAGES, "relevant": relevant})
        for query, relevant in rows
    ]
    (data := tmp_path / "one.jsonl").write_text("\n".join(lines))
    output = run_cli("evaluate", data, "--scorer", "none", "--questions", "--top-n", 1).stdout
    assert [line.split()[0] for line in output.split(" method ")[1].split("\n")[1:3]] == [
        "pondera",
        "cosine",
    ]
    assert "cross-encoder" not in output
    assert "\x1b" not in output
    assert "[bold]my dog?" in output
    assert "1.00: 9*" in output
    assert "Intervals need at least 7 questions" in output
    assert "Unanswerable, and left out: 1 question." in output
    assert output.splitlines()[-1].startswith("Too few questions to tell pondera from the cosine")
    report = json.loads(run_cli("evaluate", data, "--json").stdout)
    assert report["methods"]["default"]["recall"] == {"mean": 1, "interval": None}
    assert "BEIR directory" in run_cli("evaluate", data, "--parts").stderr


def test_compare_prints_its_verdict_and_overwrites_only_a_report(tmp_path, output_store):
    arguments = ["compare", EXAMPLES / "questions.csv", EXAMPLES / "harbour.md", "--top-n", 2]
    (page := tmp_path / "mine.html").write_text("mine")
    assert "is not a report" in run_cli(*arguments, "--report", page).stderr
    assert page.read_text() == "mine"
    last_line = run_cli(*arguments, "--report", tmp_path / "report.html").stdout.splitlines()[-1]
    assert last_line.startswith(
        "Too few questions to tell pondera from the reranker. Expected answers"
    )
    assert "100% for pondera and" in last_line
    assert re.search(r"About \d+ questions in all .*: add about \d+ more with answers", last_line)
    assert "Aldous Yard" in (tmp_path / "report.html").read_text()


def test_compare_imports_a_retriever_and_a_judge(tmp_path, monkeypatch, output_store):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("q.txt").write_text(QUESTION)
    Path("their_app.py").write_text(f"find = lambda _: {PASSAGES}\nllm = lambda _: 'TIE'")
    object_options = ["--retriever", "their_app:find", "--judge", "their_app:llm"]
    result = json.loads(run_cli("compare", "q.txt", *object_options, "--json").stdout)
    assert result["outcomes"][0]["votes"] == [0.5, 0.5]
    assert "Cannot load their_app:x" in run_cli("compare", "q.txt", "--judge", "their_app:x").stderr


def test_version_and_warm_up():
    assert run_cli("--version").stdout == f"pondera {version('pondera')}\n"
    assert run_cli("warm-up").stdout == "The models are ready.\n"
    assert "Could not load the scorer" in run_cli("warm-up", "--scorer", EXAMPLES).stderr
