"""Which release's text is heaviest, where a page is in the pool in several releases."""

import re
from collections import defaultdict
from itertools import cycle, product
from pathlib import Path

from packaging.version import Version

from pondera import TopK
from pondera.evaluation.data.store import StoredSelector
from pondera.files.file_set import FileSet
from pondera.files.index import PassageIndex, create_bm25_ranker
from sets import main, print_means

CHUNK_SIZE, POOL_SIZE = 1_000, 50
QUESTION_TEMPLATES = (
    "What does {} do?",
    "When does {} throw?",
    "Which arguments does {} take?",
    "Give an example of {}.",
)
# The last template names no version, which is then passed as `version=`.
VERSION_TEMPLATES = (
    "In v{major}: {question}",
    "{question} I am on release {release}.",
    "{question}",
)


def parse_sections(page: str) -> dict[str, str]:
    """Each function's section, by its name."""
    return dict(re.findall(r"^#+ `?(assert\.\w+)\(.*\n((?:(?!#+ ).*\n)*)", page, re.MULTILINE))


def generate_questions(pages: dict[str, dict[str, str]]):
    """The kind, the question, `version=` and the expected release, for sections that changed."""
    *older_releases, newest = pages
    variants = cycle(product(VERSION_TEMPLATES, older_releases))
    for name, text in pages[newest].items():
        for question in (template.format(name) for template in QUESTION_TEMPLATES):
            template, release = next(variants)
            if any(page.get(name, text) != text for page in pages.values()):
                yield "no version requested", question, None, newest
            if pages[release].get(name, text) != text:
                query = template.format(
                    question=question, release=release, major=Version(release).major
                )
                yield (
                    "an older version requested",
                    query,
                    release if query == question else None,
                    release,
                )


def releases(data: Path) -> None:
    files = sorted((data / "versions").glob("*/*.md"), key=lambda file: Version(file.parent.name))
    chunks = FileSet(files, chunk_size=CHUNK_SIZE).chunks
    index = PassageIndex(chunks, create_bm25_ranker([chunk.text for chunk in chunks]), POOL_SIZE)
    pages = {file.parent.name: parse_sections(file.read_text()) for file in files}
    results = defaultdict(lambda: defaultdict(list))
    for kind, query, version, release in generate_questions(pages):
        pool = index.pool(query)
        texts, metadata = [chunk.text for chunk in pool], [chunk.metadata for chunk in pool]
        expected = {chunk.text for chunk in chunks if Path(chunk.document).parent.name == release}
        (best,) = StoredSelector(method=TopK(), top_n=1).select(query, texts).passages
        context = StoredSelector().select(query, texts, metadata=metadata, version=version)
        heaviest = max(context.passages, key=lambda passage: passage.weight)
        results[kind]["reranker"].append(best.text in expected)
        results[kind]["pondera"].append(heaviest.text in expected)
    for kind, columns in results.items():
        print_means(f"{kind}, {len(columns['pondera'])} questions", **columns)


if __name__ == "__main__":
    main(__doc__, [releases])
