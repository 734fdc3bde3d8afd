"""Measure `pondera compare` on PDF and DOCX files, and the evidence that their conversion keeps.

The files are generated from Doc2Dial's documents, half in each format. Needs Linux or macOS.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import textwrap
import time
from itertools import batched, count
from pathlib import Path

import docx
from reportlab.pdfgen.canvas import Canvas

from pondera.evaluation.compare.answers import compute_answer_coverage
from pondera.evaluation.data.beir import BeirDataset
from pondera.files.file_set import FileSet
from pondera.files.questions import read_questions
from verdicts import questions, whole_documents

QUESTION_COUNT = 30
LINES_PER_PAGE = 45
LINE_WIDTH = 90  # characters
RSS_UNITS_PER_MEGABYTE = 1e6 if sys.platform == "darwin" else 1e6 / 1024


def split_pages(text: str) -> list[tuple[str, ...]]:
    lines = [row for line in text.split("\n") for row in textwrap.wrap(line, LINE_WIDTH)]
    return list(batched(lines, LINES_PER_PAGE, strict=False))


def write_pdf(path: Path, text: str) -> None:
    canvas = Canvas(str(path))
    for lines in split_pages(text):
        page = canvas.beginText(50, 780)
        page.textLines(list(lines))
        canvas.drawText(page)
        canvas.showPage()
    canvas.save()


def write_docx(path: Path, text: str) -> None:
    document = docx.Document()
    for line in filter(str.strip, text.split("\n")):
        document.add_paragraph(line)
    document.save(str(path))


def write_inputs(data: Path, output_directory: Path, min_page_count: int) -> int:
    """Write `questions.jsonl`, `files/`, and the same documents as `text/`. Return the pages."""
    dataset = BeirDataset(data / "doc2dial", "test")
    documents, cases = whole_documents(dataset), dataset.get_questions()[:QUESTION_COUNT]
    records = map(json.dumps, questions(data / "doc2dial", cases, documents))
    (output_directory / "questions.jsonl").write_text("\n".join(records), encoding="utf-8")
    metadata = dict(zip(dataset.ids, dataset.metadata, strict=True))
    required = dict.fromkeys(metadata[name]["document"] for case in cases for name in case.labels)
    names = list(required | documents)
    for subdirectory in ("files", "text"):
        (output_directory / subdirectory).mkdir()
    page_count = 0
    for index in count():
        if page_count >= min_page_count and index >= len(required):
            break
        # A reused document gets a marker in every sentence, so that no vector is a cache hit.
        copy_number, name_index = divmod(index, len(names))
        text = documents[names[name_index]]
        text = text.replace(".", f" ({copy_number}).") if copy_number else text
        write, suffix = [(write_pdf, "pdf"), (write_docx, "docx")][index % 2]
        write(output_directory / "files" / f"{index}.{suffix}", text)
        (output_directory / "text" / f"{index}.txt").write_text(text, encoding="utf-8")
        page_count += len(split_pages(text))
    return page_count


def print_evidence_coverage(directory: Path) -> None:
    queries = read_questions(directory / "questions.jsonl")
    for name in ("text", "files"):
        texts = [chunk.text for chunk in FileSet([directory / name], chunk_size=1_000).chunks]
        coverage = sum(compute_answer_coverage(query, texts) for query in queries) / len(queries)
        print(f"{name}: {len(texts)} chunks, which contain {coverage:.1%} of the evidence")


def measure_compare(directory: Path) -> str:
    """Run with an empty cache, and describe the time and the largest process's peak RSS."""
    program = [sys.executable, "-c", "from pondera.cli.app import app; app()"]
    command = [*program, "compare", "questions.jsonl", "files", "--report", "report.html"]
    environment = os.environ | {"PONDERA_CACHE": str(directory / "cache")}
    start = time.perf_counter()
    subprocess.run(command, cwd=directory, env=environment, check=True)
    seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds, megabytes = (
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / RSS_UNITS_PER_MEGABYTE,
    )
    return f"{seconds:.0f} s, {cpu_seconds:.0f} s of CPU time, {megabytes:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pages", type=int, default=200)
    parser.add_argument("--coverage", action="store_true", help="measure the evidence, not time")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        page_count = write_inputs(arguments.data, directory := Path(name), arguments.pages)
        if arguments.coverage:
            print_evidence_coverage(directory)
        else:
            print(f"{page_count} pages: {measure_compare(directory)}")


if __name__ == "__main__":
    main()
