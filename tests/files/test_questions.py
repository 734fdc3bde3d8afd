import csv
import json
import zipfile

import pytest

from pondera.files.questions import Query, read_questions


def test_error_names_the_format_of_a_non_text_file(tmp_path):
    (tmp_path / "pdf").write_bytes(b"%PDF-1.4\n1 0 obj\n<<>>\nendobj\n")
    (tmp_path / "a.html").write_text("<p>Fares</p>")
    (tmp_path / "page.txt").write_text("<!DOCTYPE html>\n<p>Fares</p>")
    with zipfile.ZipFile(tmp_path / "a.docx", "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
        archive.writestr("word/document.xml", "<document/>")
    file_types = {"pdf": "PDF", "a.html": "HTML", "page.txt": "HTML", "a.docx": "DOCX"}
    for name, file_type in file_types.items():
        with pytest.raises(
            ValueError, match=f"{name} is not plain text: its type is {file_type}. Conv"
        ):
            read_questions(tmp_path / name)


def test_questions_with_different_histories_are_distinct(tmp_path):
    histories = [[{"role": "user", "content": topic}] for topic in ("Fares?", "Hours?", "Fares?")]
    records = [{"question": "And at night?", "history": history} for history in histories]
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, records)))
    with (tmp_path / "q.csv").open("w", newline="") as file:
        rows = [("And at night?", json.dumps(history)) for history in histories]
        csv.writer(file).writerows([("Question", "Chat history"), *rows])
    for name in ("q.jsonl", "q.csv"):
        assert [list(query.history) for query in read_questions(tmp_path / name)] == histories[:2]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.csv", 'question,answer\n"Fare, by night?",14\nDogs?,\n'),
        ("q.CSV", "Questions\r\n\r\nID;Expected Answer;Query\r\n1;14;Fare, by night?\r\n2;;Dogs?"),
        ("q.txt", "question\tanswer\nFare, by night?\t14\n\t\nDogs?\nDogs?"),
        ("q.jsonl", '{"Question": "Fare, by night?", "answers": [14]}\n\n"Dogs?"'),
    ],
)
def test_supported_question_file_layouts(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode("utf-8-sig"))
    assert read_questions(tmp_path / name) == [Query("Fare, by night?", ("14",)), Query("Dogs?")]


@pytest.mark.parametrize("header", ["", "Questions\n"])
def test_each_line_of_a_text_file_is_one_question(header, tmp_path):
    (tmp_path / "q.txt").write_text(f'{header}"Fare", by night?\n\n  404 \n')
    assert read_questions(tmp_path / "q.txt") == [Query('"Fare", by night?'), Query("404")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("q.csv", "Fare?,14\n", 'no column headed "question"'),
        ("q.csv", "question,answer\nFare, by night?,14\n", "line 2: 3 cells"),
        ("q.csv", 'question,answer\n"Fare?,14\nDogs?,yes\n', "line 2: not valid CSV"),
        ("q.csv", "question,answer\n,14\n", 'line 2: expected one "question"'),
        ("q.jsonl", '{"question": "Fare?", "answer": {"a": 1}}', "'answer' must be text"),
        ("q.csv", "question,history\nFare?,we spoke\n", 'line 2: "history" must be a JSON list'),
        ("q.jsonl", '{"question": "Fare?", "history": [{"role": "user"}]}', 'message 1.*"content"'),
        ("q.txt", "\n \n", "contains no question"),
    ],
)
def test_invalid_question_file_error_names_the_cause(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        read_questions(tmp_path / name)
