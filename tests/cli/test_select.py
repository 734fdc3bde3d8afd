import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from documents_in_files import write_pdf
from harbour import PASSAGES, QUESTION
from pondera import clear_caches
from pondera.cli.app import app
from pondera.models.registry import Models

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("output_store")]

GUIDE = Path(__file__).parents[2] / "examples/harbour.md"
RECORDS = "\n\n".join(json.dumps({"Text": text}) for text in PASSAGES)


def run_select(*arguments, stdin=None):
    return CliRunner().invoke(app, ["select", *map(str, arguments)], input=stdin)


def select_passages(*arguments, stdin=None):
    return json.loads(run_select(*arguments, "--json", stdin=stdin).stdout)["passages"]


def run_in_subprocess(setup, *arguments, **options):
    program = f"{setup}\nfrom pondera.cli.app import app; app()"
    command = [sys.executable, "-c", program, "select", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=True, **options).stdout.decode()


@pytest.mark.parametrize("text", [GUIDE.read_text(), RECORDS], ids=["markdown", "jsonl"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_standard_input_is_read_in_unicode_encodings(text, encoding):
    data = text.replace("\n", "\r\n").encode(encoding)
    assert select_passages(QUESTION, "--top-n", 2, stdin=data)[1]["text"] == PASSAGES[1]


def test_pdf_page_is_cited(tmp_path):
    pdf = write_pdf(tmp_path / "guide.pdf", PASSAGES)
    prompt = run_select("Are dogs allowed?", pdf, "--top-n", 1, "--prompt").stdout
    assert f'source: "{pdf}, page 10"' in prompt
    (passage,) = select_passages("Are dogs allowed?", "--top-n", 1, stdin=pdf.read_bytes())
    assert (passage["source"], passage["page"]) == ("stdin, page 10", 10)


def test_too_many_passages_are_refused():
    assert "limit of 20,000" in run_select(QUESTION, stdin="a\n\n" * 20_001).stderr


def test_passage_is_selected_by_its_heading_path():
    guide = (
        "# Guide\n## Install\n### Linux\nRun `apt-get ferry`.\n### Windows\nRun `setup.exe`.\n"
        "## Remove\n### Linux\nRun `apt-get purge`.\n"
    )
    (passage,) = select_passages("How do I install on Linux?", "--top-n", 1, stdin=guide)
    assert passage["text"] == "Guide > Install > Linux\nRun `apt-get ferry`."


def test_table_chunk_with_the_requested_row_is_selected(tmp_path):
    rows = [f"| Boat{number} | {number + 10} | {number + 3} |" for number in range(200)]
    header = "| Ferry | Adult fare | Child fare |\n| --- | --- | --- |\n"
    (path := tmp_path / "fares.md").write_text(header + "\n".join(rows))
    (passage,) = select_passages("What is the child fare of Boat150?", path, "--top-n", 1)
    assert passage["text"].startswith(header)
    assert rows[150] in passage["text"]


@pytest.mark.parametrize("seconds", [(5, 30), (30, 5)])
@pytest.mark.parametrize(("options", "expected_index"), [([], 1), (["--version", "1.9"], 0)])
def test_version_options_apply_to_json_records(seconds, options, expected_index):
    records = [
        {"text": f"The timeout is {value} seconds.", "source": "client.md", "Release": release}
        for value, release in zip(seconds, ["1.9", "2.0"], strict=True)
    ]
    arguments = ["What is the timeout?", "--top-n", 1, "--version-key", "Release", *options]
    (passage,) = select_passages(*arguments, stdin=json.dumps(records))
    assert passage["index"] == expected_index


def test_max_per_document_limits_passages_of_one_file():
    assert len(select_passages(QUESTION, GUIDE, "--top-n", 3, "--max-per-document", 2)) == 2


def test_prefilter_options_reach_the_selector():
    text = "\n\n".join(f"Ferry {number} leaves from quay {number}." for number in range(60))

    def count_prefilter_passes(*options):
        result = run_select("Where does ferry 7 leave?", "--json", *options, stdin=text)
        return json.loads(result.stdout)["passes"].get("prefilter", 0)

    assert count_prefilter_passes() > 0
    assert count_prefilter_passes("--prefilter", "none") == 0
    assert count_prefilter_passes("--prefilter-top-n", 60) == 0


def test_follow_up_result_keeps_its_source(tmp_path):
    (directory := tmp_path / "documents").mkdir()
    (directory / "ferry.md").write_text(PASSAGES[0].replace("\n", ": "))
    (directory / "yard.md").write_text("Rye bread.\n\nAldous Yard has launched hulls since 1887.")
    filler = (f"A company sells {number} hats." for number in range(30))
    (directory / "more.md").write_text("\n\n".join(filler))
    result = run_select(QUESTION, directory, "--pool-size", 3, "--top-n", 2, "--json")
    assert "Retrieved 3 of 33" in result.stderr
    context = json.loads(result.stdout)
    sources = [passage["source"] for passage in context["passages"]]
    assert sources == [f"{directory / 'ferry.md'}:1", f"{directory / 'yard.md'}:3"]
    assert any(context["passages"][1]["index"] in search["found"] for search in context["searches"])


def test_follow_up_finds_another_section_of_the_same_file():
    assert "1887" in run_select(QUESTION, GUIDE, "--pool-size", 3, "--top-n", 2, "--prompt").stdout


def test_retrieval_finds_an_answer_without_query_terms():
    rules = [f"Rule {number}: you can bring a suitcase of size {number}." for number in range(200)]
    text = "\n\n".join(["Dogs are welcome on board.", *rules])
    result = run_select("Can I bring my puppy?", "--explain", stdin=text)
    assert "Retrieved 200 of 201" in result.stderr
    assert "Dogs are welcome" in result.stdout


def test_second_run_embeds_only_the_pool(monkeypatch):
    arguments = ["puppy", GUIDE, "--pool-size", 2, "--top-n", 1]
    expected = select_passages(*arguments)
    assert "Dogs may travel" in expected[0]["text"]
    clear_caches()
    embedded, embed = [], Models.embed

    def record_texts(self, texts, *arguments, **options):
        embedded.extend(texts)
        return embed(self, texts, *arguments, **options)

    monkeypatch.setattr(Models, "embed", record_texts)
    assert select_passages(*arguments)[0]["text"] == expected[0]["text"]
    assert 0 < len(set(embedded) & set(PASSAGES)) < len(PASSAGES) / 2


def test_unwritable_cache_does_not_prevent_retrieval(tmp_path, monkeypatch):
    (path := tmp_path / "file").write_text("")
    monkeypatch.setattr("pondera.evaluation.data.store.get_cache_directory", lambda: path)
    result = run_select("puppy", GUIDE, "--pool-size", 2, "--top-n", 1, "--prompt")
    assert "Dogs may travel" in result.stdout
    assert "The vectors are not cached" in result.stderr


def test_text_files_need_no_extra(tmp_path):
    extras = ["bm25s", "bs4", "docling", "liteparse", "lxml", "pypdfium2", "scipy", "torch"]
    setup = (
        f"import pathlib, sys; sys.modules.update(dict.fromkeys({extras}))\n"
        "from pondera.evaluation.data import store\n"
        f"store.get_cache_directory = lambda: pathlib.Path({str(tmp_path)!r})"
    )
    assert "1887" in run_in_subprocess(
        setup, QUESTION, GUIDE, "--pool-size", 3, "--top-n", 2, "--prompt"
    )


def test_redirected_prompt_is_utf_8_in_any_locale():
    prompt = run_in_subprocess(
        "",
        *("夜", "--prompt", "--scorer", "none", "--top-n", 1),
        input="夜のフェリー".encode(),
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert "> 夜のフェリー" in prompt


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"text": "a"}\n{"text": ', "line 2"),
        (b'{"body": 1}', 'no "text"'),
        (b"caf\xe9 x", "UTF-8"),
    ],
)
def test_invalid_input_error_names_the_cause(data, message):
    result = run_select(QUESTION, stdin=data)
    assert result.exit_code == 1
    assert message in result.stderr
