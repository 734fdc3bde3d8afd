"""Render a comparison as a single HTML file."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from pondera.evaluation.compare.annotation import build_annotation_data
from pondera.evaluation.compare.outcome import Outcome
from pondera.support.atomic import write_atomically
from pondera.support.extras import import_optional

_WEAK_RELEVANCE = 0.1  # a question with no passage at this relevance is tagged as a weak match

_REPORT_PREFIX = b'<!doctype html>\n<html lang="en" data-pondera-report='
_SCRIPTS = ("verdict.js", "storage.js", "marks.js", "labels.js", "views.js")  # in dependency order


def check_report_path(path: Path) -> None:
    """Raise if the directory of `path` is missing, or `path` is a file other than a report."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the directory {path.parent} does not exist.")
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(_REPORT_PREFIX)) not in (_REPORT_PREFIX, b""):
                raise FileExistsError(f"{path} exists and is not a report. Name another file.")


def write_page(path: Path, outcomes: Sequence[Outcome], **summary: Any) -> None:
    """Write the report. `summary` has the template values shown above the questions."""
    check_report_path(path)
    jinja = import_optional("jinja2", "eval")
    environment = jinja.Environment(
        autoescape=True, undefined=jinja.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    script = '"use strict";\n' + "\n".join(map(_read_asset, _SCRIPTS))
    outcomes = sorted(outcomes, key=lambda outcome: outcome.importance, reverse=True)
    page = environment.from_string(_read_asset("report.html")).render(
        outcomes=outcomes,
        marking=build_annotation_data(outcomes),
        weak_relevance=_WEAK_RELEVANCE,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=_read_asset("report.css"),
        **summary,
    )
    write_atomically(path, page.encode(errors="replace"))


def _read_asset(name: str) -> str:
    return files(__package__).joinpath("web", name).read_text(encoding="utf-8")
