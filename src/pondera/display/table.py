"""A context as a table, for terminals and notebooks."""

from collections.abc import Sequence
from html import escape

import regex
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pondera.passage import Dropped, Passage

_COLUMNS = ("#", "weight", "relevance", "why", "text")
_PREVIEW_LENGTH = 110
_RULE = regex.compile(r"([-=~^*_#])\1{3,}")
# Escape sequences and direction overrides would act on the terminal.
_CONTROL_OR_SPACE = regex.compile(r"[\s\p{Cc}\p{Cs}\p{Bidi_Control}]+")


def one_line(text: str) -> str:
    """Replace each run of white space and control characters with one space."""
    return str(_CONTROL_OR_SPACE.sub(" ", text)).strip()


class Explanation:
    """The table that `Context.explain` returns."""

    def __init__(
        self, selected: Sequence[Passage], dropped: Sequence[Dropped], notes: Sequence[str]
    ) -> None:
        self._selected_count = len(selected)
        self._rows = [*map(_format_selected_row, selected), *map(_format_dropped_row, dropped)]
        self._notes = list(map(one_line, notes))

    def __rich__(self) -> Table:
        caption = Text("\n".join(self._notes), "table.caption")
        table = Table(*_COLUMNS, caption=caption, box=None, header_style="bold")
        for column in table.columns[:-2]:
            column.no_wrap = True
        for position, row in enumerate(self._rows):
            table.add_row(*map(Text, row), style=None if position < self._selected_count else "dim")
        return table

    def __repr__(self) -> str:
        console = Console(color_system=None, force_jupyter=False)
        with console.capture() as captured:
            console.print(self)
        return captured.get().rstrip()

    def _repr_html_(self) -> str:
        def render_cells(tag: str, row: tuple[str, ...]) -> str:
            return "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in row)

        body = "".join(
            f'<tr style="opacity:{1 if position < self._selected_count else 0.6}">'
            f"{render_cells('td', row)}</tr>"
            for position, row in enumerate(self._rows)
        )
        caption = "<br>".join(map(escape, self._notes))
        # The classes stop MathJax from typesetting dollar signs in passages.
        table_start = f'<table class="tex2jax_ignore mathjax_ignore"><caption>{caption}</caption>'
        return f"{table_start}<tr>{render_cells('th', _COLUMNS)}</tr>{body}</table>"


def _format_selected_row(passage: Passage) -> tuple[str, ...]:
    why = [passage.why]
    why += [f"for part {part + 1}" for part in passage.parts]
    why += ["long"] * passage.split + ["cut"] * (passage.spans is not None)
    sources = one_line(", ".join(passage.sources))
    text = _format_preview(passage.text) + (f" ({sources})" if sources else "")
    numbers = (str(passage.index), f"{passage.weight:.0%}", f"{passage.relevance:.2f}")
    return (*numbers, ", ".join(why), text)


def _format_dropped_row(dropped: Dropped) -> tuple[str, ...]:
    relevance = "" if dropped.relevance is None else f"{dropped.relevance:.2f}"
    return str(dropped.index), "", relevance, dropped.why, _format_preview(dropped.text)


def _format_preview(text: str) -> str:
    line = one_line(_RULE.sub(" ", text[: 4 * _PREVIEW_LENGTH]))
    return line if len(line) <= _PREVIEW_LENGTH else line[: _PREVIEW_LENGTH - 1] + "…"
