import io
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from pondera.files.file_set import FileSet
from pondera.files.isolation import ConversionProcess


@pytest.fixture(scope="session")
def shared_process():
    with closing(ConversionProcess()) as process:
        yield process


@pytest.fixture(autouse=True)
def reuse_conversion_process(shared_process, tmp_path, monkeypatch):
    """Run each test in its own directory, and import the converters only once for all."""
    monkeypatch.chdir(tmp_path)
    proxy = SimpleNamespace(read_chunks=shared_process.read_chunks, close=lambda: None)
    monkeypatch.setattr("pondera.files.file_set.ConversionProcess", lambda: proxy)


@pytest.fixture
def read_passages():
    """Return the (text, citation) pairs of a file, which is first written if `content` is given.

    `content` is a string, bytes, or a document with a `save` method.
    """

    def read(name, content=None, chunk_size=None):
        if hasattr(content, "save"):
            content.save(stream := io.BytesIO())
            content = stream.getvalue()
        if content is not None:
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        chunks = FileSet([Path(name)], chunk_size=chunk_size).chunks
        return [(chunk.text, chunk.source) for chunk in chunks]

    return read


@pytest.fixture
def read_texts(read_passages):
    """Like `read_passages`, without the citations."""
    return lambda *arguments: [text for text, _ in read_passages(*arguments)]
