"""The invented corpus that the examples share."""

from pathlib import Path

QUESTION = "When was the company that built the night ferry founded?"
PASSAGES = [
    section.strip().replace("\n\n", "\n")
    for section in Path(__file__).with_suffix(".md").read_text(encoding="utf-8").split("# ")[1:]
]
