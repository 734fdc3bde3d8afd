"""Directories, unreadable files and limits."""

import gzip
import os
import sys
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import psutil
import pytest

from documents_in_files import write_pdf
from pondera.files.file_set import FileSet
from pondera.files.formats import read_chunks
from pondera.files.isolation import ConversionProcess


@pytest.fixture
def install_module(monkeypatch, tmp_path_factory):
    """Return a function that replaces a module in the next conversion process."""
    monkeypatch.setattr("pondera.files.file_set.ConversionProcess", ConversionProcess)
    directory = tmp_path_factory.mktemp("modules")
    monkeypatch.setattr(sys, "path", [str(directory), *sys.path])
    return lambda name, source: (directory / f"{name}.py").write_text(source)


def test_directory_yields_visible_documents_and_names_other_files(tmp_path, caplog):
    Path("c\x1b[2J.png").write_text("")
    with pytest.raises(FileNotFoundError, match=r"no readable file in .* are \.md"):
        FileSet([tmp_path])
    for name in ("guide/a.MD", ".private/b.md", "~$open.docx", "questions.txt"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(name)
    (chunk,) = FileSet([tmp_path], without=[tmp_path / "questions.txt"]).chunks
    name = str(tmp_path / "guide/a.MD")
    assert chunk == ("guide/a.MD", f"{name}:1", name, None)
    assert "c [2J.png" in caplog.messages[-2]
    assert caplog.messages[-1] == "Files read: 1. Skipped: 1."


def test_unreadable_file_is_an_error_alone_and_a_warning_among_others(tmp_path, caplog):
    write_pdf("scan.pdf", [None, None])
    encrypted = write_pdf(Path("locked.pdf"), ["Fares."], password="secret").read_bytes()
    files = {
        "cut.pdf": (encrypted[:200], "damaged"),
        "login.pdf": (b"<html>Please sign in</html>", "damaged, or is not a .pdf"),
        "locked.docx": (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "encrypted"),
        "empty.docx": (b"", "damaged"),
        "app.html": (b"<title>App</title><script>draw()</script>", "has no text"),
        "old.html": (b"<p>caf\xe9", "not Unicode"),
        "old.txt": (b"caf\xe9 x", "not Unicode"),
        "report.html": (b'<html data-pondera-report="2"><p>Fares', "is a report from pondera"),
        "cut.ipynb": (b'{"cells": [', "damaged"),
        "note.eml": (b"Just a note.", "no From or Subject"),
        "photo.png": (b"\x89PNG\r\n\x1a\n" + bytes(60), "its type is PNG"),
        "cut.csv": (b'a,b\n"c,d', "not valid CSV"),
    }
    causes = {"scan.pdf": "may be a scan", "locked.pdf": "encrypted"}
    for name, (content, cause) in files.items():
        causes[name] = cause
        Path(name).write_bytes(content)
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=f"{name}.*{cause}"):
            FileSet([Path(name)])
    write_pdf("good.pdf", ["Fares."])
    for paths in ([tmp_path], sorted(tmp_path.iterdir())):
        caplog.clear()
        assert [chunk.text for chunk in FileSet(paths).chunks] == ["Fares."]
        assert all(name in caplog.text for name in causes)
        assert caplog.messages[-1] == f"Files read: 1. Skipped: {len(causes)}."


def test_missing_extra_error_has_the_install_command(install_module):
    install_module("liteparse", "raise ModuleNotFoundError(name='liteparse')")
    with pytest.raises(ImportError, match=r"a\.pdf.*liteparse is not installed.*pip install "):
        FileSet([write_pdf(Path("a.pdf"), ["Fares."])])


def test_small_text_file_starts_no_process(monkeypatch):
    monkeypatch.setattr("pondera.files.file_set.ConversionProcess", ConversionProcess)
    monkeypatch.setattr(sys, "executable", os.devnull)
    Path("a.md").write_text("Dogs.")
    assert FileSet([Path("a.md")]).chunks[0].text == "Dogs."


@pytest.mark.parametrize(
    ("source", "limit", "message"),
    [
        # The regular expression holds the GIL, so the process cannot interrupt itself.
        ("import re; re.match('(a*)*b', 'a' * 99)", ("TIMEOUT_SECONDS", 2), "timeout of 2 s"),
        (
            "import time; data = b'x' * 400_000_000; time.sleep(50)",
            ("MAX_MEMORY_BYTES", 300_000_000),
            "memory limit of 300 MB",
        ),
        ("import os; os._exit(9)", ("TIMEOUT_SECONDS", 60), "exit status 9"),
    ],
    ids=["timeout", "memory", "crash"],
)
def test_runaway_converter_is_killed_and_other_files_are_read(
    source, limit, message, install_module, monkeypatch, caplog
):
    install_module("pysubs2", source)
    monkeypatch.setattr(f"pondera.files.isolation.{limit[0]}", limit[1])
    Path("a.srt").write_text("1")
    # Mail needs a new child process, whose start-up could exceed the shortened timeout.
    name = "b.md" if "timeout" in message else "b.eml"
    Path(name).write_text("Subject: Dogs.")
    children = psutil.Process().children()
    assert [chunk.document for chunk in FileSet([Path()]).chunks] == [name]
    assert "a.srt" in caplog.messages[0]
    assert message in caplog.messages[0]
    assert psutil.Process().children() == children


def test_pdf_decompression_bomb_is_refused(monkeypatch):
    monkeypatch.setattr("pondera.files.file_set.ConversionProcess", ConversionProcess)
    monkeypatch.setattr("pondera.files.isolation.MAX_MEMORY_BYTES", 200_000_000)
    stream = zlib.compress(b"BT 72 700 Td (Fares.) Tj ET" + b" " * 150_000_000, 1)
    Path("a.pdf").write_bytes(
        b"%%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
        b"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        b"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Contents 4 0 R>>endobj\n"
        b"4 0 obj<</Filter/FlateDecode/Length %d>>stream\n%b\nendstream endobj\n"
        b"trailer<</Root 1 0 R>>" % (len(stream), stream)
    )
    with pytest.raises(ValueError, match=r"a\.pdf exceeded the memory limit of 200 MB"):
        FileSet([Path("a.pdf")])


def test_gzip_file_over_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr("pondera.files.file_set.MAX_FILE_BYTES", 1_000)
    Path("a.txt.gz").write_bytes(gzip.compress(b"a" * 1_001))
    with pytest.raises(ValueError, match="limit of 1,000 bytes"):
        FileSet([Path("a.txt.gz")])


def test_docx_over_the_size_limit_once_unzipped_is_refused():
    with zipfile.ZipFile("a.docx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("word/document.xml", b" " * 100_000_001)
    with pytest.raises(ValueError, match="limit of 100,000,000 bytes once unzipped"):
        FileSet([Path("a.docx")])


@pytest.mark.parametrize("name", ["a.md", "a.txt", "a.py"])
def test_blank_lines_take_little_memory(name):
    data = b"Fares." + b"\n" * 5_000_000 + b"End."
    tracemalloc.start()
    try:
        chunks = read_chunks(data, name, None)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert [chunk.source for chunk in chunks] == [f"{name}:1", f"{name}:5000001"]
    assert peak_bytes < 5 * len(data)
