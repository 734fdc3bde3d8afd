"""Plot a context: the pool on the left, the weight flow on the right."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pondera.display.table import one_line
from pondera.passage import Dropped, Passage
from pondera.support.arrays import log_odds
from pondera.support.extras import import_optional

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LINK_COLOUR = "#222222"
_COPY_COLOUR = "#c0392b"


def draw_context(query: str, selected: Sequence[Passage], dropped: Sequence[Dropped]) -> Figure:
    """Return the figure for `Context.plot`."""
    figure: Figure = import_optional("matplotlib.figure", "eval").Figure(
        (12, 5), layout="constrained"
    )
    pool, flow = figure.subplots(1, 2, width_ratios=(3, 2))
    figure.suptitle(textwrap.shorten(one_line(query), 120), parse_math=False)
    _draw_pool(pool, selected, dropped)
    _draw_flow(flow, selected)
    return figure


def _draw_pool(axes: Axes, selected: Sequence[Passage], dropped: Sequence[Dropped]) -> None:
    candidates: list[Passage | Dropped] = [*selected, *dropped]
    heights = {
        candidate.index: float(log_odds(candidate.relevance))
        for candidate in candidates
        if candidate.relevance is not None
    }
    floor = min(heights.values(), default=0.0) - 2
    for candidate in dropped:
        # A copy is not scored, so it is drawn just below its original.
        if candidate.copy_of in heights:
            heights.setdefault(candidate.index, heights[candidate.copy_of] - 1.5)
    # Passages without an embedding are drawn in a separate column on the left.
    cosines = {
        candidate.index: candidate.similarity
        for candidate in candidates
        if candidate.similarity is not None
    }
    left = min(cosines.values(), default=0.0) - 0.1
    positions = {
        candidate.index: (cosines.get(candidate.index, left), heights.get(candidate.index, floor))
        for candidate in candidates
    }
    if len(cosines) < len(candidates):
        axes.axvspan(left - 0.02, left + 0.02, color="#eeeeee", label="not embedded", zorder=0)

    def draw_points(group: list[Dropped], label: str, marker: str, colour: str) -> None:
        if group:
            x, y = np.array([positions[candidate.index] for candidate in group]).T
            axes.scatter(x, y, marker=marker, color=colour, label=label)

    def draw_arrow(start: int, end: int, colour: str, style: str) -> None:
        line = {"arrowstyle": "-|>", "color": colour, "linestyle": style, "shrinkB": 11}
        axes.annotate("", positions[end], positions[start], arrowprops=line, zorder=1)

    non_copies = [
        candidate
        for candidate in dropped
        if candidate.copy_of is None and candidate.reason != "blank"
    ]
    copies = [candidate for candidate in dropped if candidate.copy_of is not None]
    draw_points(
        [candidate for candidate in non_copies if candidate.relevance is not None],
        "dropped",
        "o",
        "#aaaaaa",
    )
    draw_points(
        [candidate for candidate in non_copies if candidate.relevance is None],
        "not scored",
        "|",
        "#aaaaaa",
    )
    draw_points(copies, "copy", "x", _COPY_COLOUR)
    for candidate in copies:
        draw_arrow(candidate.index, candidate.copy_of or 0, _COPY_COLOUR, ":")
    for rank, passage in enumerate(selected):
        position = positions[passage.index]
        axes.scatter(*position, s=220 + 1500 * passage.weight, color=f"C{rank % 10}", alpha=0.75)
        axes.annotate(f"#{passage.index}", position, ha="center", va="center", fontsize=8)
        if passage.follows in positions:
            draw_arrow(passage.follows, passage.index, _LINK_COLOUR, "-")
    if any(passage.follows is not None for passage in selected):
        axes.plot([], [], color=_LINK_COLOUR, label="link: names the next passage")
    axes.margins(0.1)
    axes.set(xlabel="Cosine to the query", ylabel="Own relevance (log odds)")
    axes.set_title("The pool; marker area shows weight")
    if axes.get_legend_handles_labels()[0]:
        axes.legend()


def _draw_flow(axes: Axes, selected: Sequence[Passage]) -> None:
    for rank, passage in enumerate(selected):
        label = f"#{passage.index} {one_line(passage.text[:200])[:48]}…"
        steps = passage.weight_steps or (passage.weight,)
        axes.plot(steps, marker="o", color=f"C{rank % 10}", label=label.replace("$", r"\$"))
        axes.set_xticks(range(len(steps)))
    axes.set(xlabel="Step", ylabel="Weight", title="Weight during the flow", ylim=(0, None))
    if selected:
        axes.legend(fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.14))
