"""Convert SubRip and WebVTT subtitles with pysubs2 and webvtt-py."""

import logging
import re
from collections.abc import Iterator
from datetime import timedelta
from itertools import pairwise
from typing import NamedTuple

import pysubs2
import webvtt

from pondera.files.blocks import Block, Layout, Locator
from pondera.files.plain_text import decode_unicode, get_suffix

_TIMING_LINE = re.compile(r"^[^\w\n]*\d.*-->", re.MULTILINE)
# Rolling captions repeat a line in every second cue or more often. Speech does so rarely.
_MIN_ROLLING_FRACTION = 1 / 3

_logger = logging.getLogger(__name__)


class _Cue(NamedTuple):
    start_seconds: int
    lines: list[str]
    speaker: str | None = None


def convert_subtitles(data: bytes, name: str) -> Layout:
    """Return the cues as continuous text, each cited by its start time."""
    text = decode_unicode(data, name).strip()
    cues = list(_parse_webvtt(text) if get_suffix(name) == ".vtt" else _parse_subrip(text))
    # Neither library reports a cue that it cannot parse.
    if (invalid_count := len(_TIMING_LINE.findall(text)) - len(cues)) > 0:
        _logger.warning(
            "%r has %d cue(s) with an invalid time. Their text is skipped, or joined to the "
            "previous cue.",
            *(name, invalid_count),
        )
    cues = [cue for cue in cues if cue.lines]
    overlaps = [False, *(_repeats_last_line(*pair) for pair in pairwise(cues))]
    rolling_count = sum(
        overlap and len(cue.lines) > 1 for cue, overlap in zip(cues, overlaps, strict=False)
    )
    is_rolling = rolling_count >= max(2, _MIN_ROLLING_FRACTION * len(cues))
    line, speaker = 0, None
    for cue, overlap in zip(cues, overlaps, strict=False):
        if new_lines := cue.lines[1:] if is_rolling and overlap else cue.lines:
            prefix = f"{cue.speaker}: " if cue.speaker and cue.speaker != speaker else ""
            line, speaker = line + 1, cue.speaker
            locator = Locator(str(timedelta(seconds=cue.start_seconds)))
            yield Block(line, prefix + " ".join(new_lines), is_continuation=True, locator=locator)


def _repeats_last_line(previous: _Cue, cue: _Cue) -> bool:
    return cue.lines[0] == previous.lines[-1] and cue.speaker == previous.speaker


def _parse_subrip(text: str) -> Iterator[_Cue]:
    # pysubs2 drops a number on the last line as the next cue's index, so one is appended.
    for cue in pysubs2.SSAFile.from_string(f"{text}\n\n0\n", "srt"):
        yield _Cue(cue.start // 1000, _split_lines(cue.plaintext))


def _parse_webvtt(text: str) -> Iterator[_Cue]:
    for cue in webvtt.from_string(text).captions:
        yield _Cue(cue.start_in_seconds, _split_lines(cue.text), cue.voice)


def _split_lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if line]
