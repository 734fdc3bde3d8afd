import json
import re
import textwrap
from pathlib import Path

import pytest

from pondera.files.file_set import FileSet


def test_accents_and_spaces_are_normalized(read_texts):
    raw_text = " Cafe\u0301\xa0Tolm "
    for text, name in [(raw_text, "a.txt"), (json.dumps({"text": raw_text}), "a.jsonl")]:
        assert read_texts(name, text) == ["Caf\xe9 Tolm"]


def test_paragraphs_have_heading_paths_and_code_is_not_split(read_passages):
    text = "# Title\n\nOne.\n\n```\n# code\n\nmore\n```\n\n## Empty\n\n## C#\n\n### Use ###\nTwo."
    assert read_passages("a", text) == [
        ("Title\nOne.", "a:3"),
        ("Title\n```\n# code\n\nmore\n```", "a:5"),
        ("Title\nEmpty", "a:11"),
        ("Title > C# > Use\nTwo.", "a:16"),
    ]


def test_front_matter_is_not_a_heading(read_passages):
    text = "---\ntitle: Ferries\n---\n\nOne."
    assert read_passages("a.md", text) == [("title: Ferries", "a.md:2"), ("One.", "a.md:5")]


@pytest.mark.parametrize("name", ["a.rst", "a.rst.txt", "a.txt", "stdin"])
def test_tilde_underline_is_not_a_code_fence(name, read_passages):
    text = "=====\nGuide\n=====\n\n.. _fares:\n\nFares\n~~~~~\nOne.\n\nTwo.\n\nDogs\n~~~~\n\nThree."
    assert read_passages(name, text) == [
        ("Guide > Fares\nOne.", f"{name}:9"),
        ("Guide > Fares\nTwo.", f"{name}:11"),
        ("Guide > Dogs\nThree.", f"{name}:16"),
    ]


def test_comment_in_source_code_is_not_a_heading(read_texts):
    function = "# Adds the fee.\ndef fare(x):\n    y = x + 2\n\n    return y"
    assert read_texts("fares.py", f"{function}\n\n\nLIMIT = 3\n") == [function, "LIMIT = 3"]


@pytest.mark.parametrize("name", ["a.md", "a.txt", "a.rst"])
@pytest.mark.parametrize("lead", ["Never bring these:", "These are banned."])
def test_list_stays_with_its_lead_in(name, lead, read_texts):
    text = f"{lead}\n\n- petrol\n\n- fireworks"
    assert read_texts(name, f"{text}\n\nDogs are welcome.") == [text, "Dogs are welcome."]


@pytest.mark.parametrize("width", [72, 10**7], ids=["hard-wrapped", "one line"])
def test_text_without_blank_lines_is_split_between_sentences(width, read_passages):
    prose = " ".join(f"Ferry number {n} leaves the harbour at dawn." for n in range(25_000))
    text = prose if width > len(prose) else textwrap.fill(prose[: prose.index("Ferry number 300")])
    passages, lines = read_passages("a.txt", text), text.split("\n")
    assert " ".join(chunk for chunk, _ in passages).split() == text.split()
    assert all(1_000 < len(chunk) <= 1_500 and chunk.endswith(".") for chunk, _ in passages[:-1])
    assert passages[-1][0].split("\n")[0] in lines[int(passages[-1][1].partition(":")[2]) - 1]


def test_chunks_join_paragraphs_within_a_section(read_passages):
    text = "# A\n\nOne one.\n\nTwo two.\n\nThree.\n\n# B\n\nFour."
    assert read_passages("a.md", text, 20) == [
        ("A\nOne one.\n\nTwo two.", "a.md:3"),
        ("A\nThree.", "a.md:7"),
        ("B\nFour.", "a.md:11"),
    ]


def test_text_that_starts_with_a_file_signature_is_read(read_texts):
    assert read_texts("a.txt", "BM25 ranks by words.") == ["BM25 ranks by words."]


def test_long_heading_is_also_a_passage(read_texts):
    heading = "Ferries leave at dawn. " * 12 + "Dogs travel free."
    assert read_texts("a.md", f"# {heading}\n\nOne.")[0] == heading


def test_record_is_cited_with_its_page():
    Path("a.jsonl").write_text('{"text": "Fares.", "source": "guide.pdf", "page": 4}')
    (chunk,) = FileSet([Path("a.jsonl")]).chunks
    assert chunk.source == "guide.pdf, page 4"
    assert chunk.metadata == {"source": "guide.pdf", "page": 4}


def test_txt_file_that_starts_with_other_json_is_text(read_texts):
    assert read_texts("b.txt", '{"level": "info"}') == ['{"level": "info"}']
    assert read_texts("b.txt", '{"text": "Fares."}') == ["Fares."]


def test_markdown_comments_are_omitted_outside_code(read_passages):
    text = "<!-- old:\n\n60 days -->\n\nRefunds<!-- 45? --> take 30 days.\n\nWrite `<!-- x -->`."
    assert read_passages("a.md", text) == [
        ("Refunds take 30 days.", "a.md:5"),
        ("Write `<!-- x -->`.", "a.md:7"),
    ]


@pytest.mark.parametrize("chunk_size", [None, 30, 1_000])
@pytest.mark.parametrize("edge", ["|", ""])
def test_each_chunk_of_a_table_has_its_header(edge, chunk_size, read_passages):
    header = f"{edge}Ferry|Adult fare|Child fare{edge}\n{edge}:--|---|--:{edge}\n"
    rows = [f"{edge}Boat{number}|{number + 10}|{number}{edge}" for number in range(200)]
    passages = read_passages("a.md", header + "\n".join(rows) + "\n\nDogs go free.", chunk_size)
    tables = [(text, citation) for text, citation in passages if "Boat" in text]
    assert len(tables) > 1
    assert all(text.startswith(header) for text, _ in tables)
    assert re.findall(r".*Boat.*", "\n".join(text for text, _ in tables)) == rows
    text, citation = tables[-1]
    assert citation == f"a.md:{rows.index(text.splitlines()[2]) + 3}"


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        ('```csv\nferry,fare\nMarigold,"14,50"\nPetrel,9\n```', []),
        ("sep=;\nferry;fare\n;\nMarigold; 14,50\n\nPetrel;9;\n", []),
        ("Fares\t\n\nferry\tfare\nMarigold\t14,50\nPetrel\t9", ["Fares"]),
        (
            "Fares\tMay\n\nferry\tfare\tnote\nMarigold\t14,50\t\nPetrel\t9\t",
            ["Fares, May", "ferry, fare, note"],
        ),
    ],
)
def test_csv_row_has_its_column_names(text, titles, read_texts):
    rows = ["ferry: Marigold; fare: 14,50", "ferry: Petrel; fare: 9"]
    assert read_texts("a.csv", text) == [*titles, *rows]


def test_csv_without_a_header_keeps_its_first_row(read_texts):
    assert read_texts("a.csv", "Marigold,noon\nPetrel,six")[0] == "Marigold, noon"
    assert read_texts("a.csv", "Marigold,14\nPetrel,9")[0] == "Marigold, 14"
    assert read_texts("a.csv", "Marigold,leaves at noon") == ["Marigold, leaves at noon"]


def test_csv_row_wider_than_the_header_is_reported(read_texts, caplog):
    texts = read_texts("a.csv", "ferry,time\nMarigold,noon,cancelled\nTern,ten,late\nGull,six,full")
    assert "ferry: Marigold; time: noon; cancelled" in texts
    assert "line 2 has 3 cells, but the header on line 1 has 2" in caplog.text


def test_csv_cell_of_200_kb_is_read(read_texts):
    assert "".join(read_texts("a.csv", "id,body\n1," + "ferry " * 34_000)).count("ferry") == 34_000


def test_csv_group_header_is_not_used_for_column_names(read_texts):
    texts = read_texts("a.csv", "Details,Values,\nferry,fare,seats\nTern,9,40")
    assert texts == ["Details, Values", "ferry: Tern; fare: 9; seats: 40"]


def test_record_without_text_is_skipped_with_a_warning(read_texts, caplog):
    assert read_texts("a.jsonl", '```json\n{"text": null}\n{"text": "Fares."}\n```') == ["Fares."]
    assert 'a.jsonl, line 2: "text" cannot be null' in caplog.text


@pytest.mark.parametrize("padding", [0, 300_000], ids=["in process", "child process"])
def test_other_scalar_fields_of_a_record_are_metadata(padding):
    record = {"text": "Fares.", "id": "a", "version": "2.0", "vector": [1, 2]}
    Path("a.jsonl").write_text(json.dumps(record) + " " * padding)
    assert FileSet([Path("a.jsonl")]).chunks[0].metadata == {"source": "a", "version": "2.0"}
