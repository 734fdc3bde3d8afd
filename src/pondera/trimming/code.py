"""Split source code into statements, each dependent on its enclosing statements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import regex

from pondera.trimming.units import Line, Unit

_LOOKS_LIKE_CODE = regex.compile(
    r"""[})\]]|//|/\*|\#(?:include|define|if|endif|!|\[)|@\w|</?\w[^>]*+>$|(?:fi|done|end)$
    |(?:if|elif|else|for|while|with|try|except|def|class)\b.*(?::|\bthen|\bdo)$
    |(?:import|from|use|package|return|raise)\ \S++(?:$|\ import)
    |(?:\w++\ ){0,3}[\w.\[\]"'$]++\ ?[-+:]?=|(?:\w++\ )?[\w.:>!-]++\((?!s\)).*[(),:]$
    |[a-z_][\w.-]*+:(?:\ \S++)?$|.*(?:\{|\w\(.{0,200}\);)$""",
    regex.X,
)
_STRING_OR_COMMENT = regex.compile(
    r'''""".*?(?:"""|\Z)|\'\'\'.*?(?:\'\'\'|\Z)|/\*(?=[\s*]).*?(?:\*/|\Z)'''
    r"|(?<!\S)(?://|\# )[^\n]*+"
    r"""|"(?:\\.|[^"\\\n]){0,400}+"|'(?:\\.|[^'\\\n]){0,400}+'""",
    regex.S,
)
_BRACKET = regex.compile(r"[()\[\]{}]")
_BLOCK_DELIMITER = regex.compile(
    r"(\{|^#\s*+if|^if\b(?=.*\bthen$)|;\s*+do$|^do$(?!\s*\{))|\}|^#\s*+endif|^(?:fi|done)\b"
)
_CONTINUES = regex.compile(r"[.?:+*/&|=,{)\]]|(?:and|or|then|do)\b|[A-Z]{2,}+(?: [^=]|$)")
_BRANCH = regex.compile(r"[}#\s]*+(?:el(?:se|if|sif)|except|catch|finally|rescue)\b")
_END = regex.compile(r"\}|</|end\b|esac\b")
_CONDITION = regex.compile(r"[}\s]*+(?:if|el(?:se|if|sif)|unless|guard|while|for)\b")
_CONTROL_HEADER = regex.compile(r"(?:if|el(?:se|if)|case|default|try|except|for|while)\b.*[:{]$")
_KEY = regex.compile(r"(?:- )?[\w.-]++: |- ")
_EXIT = regex.compile(r"\b(?:return|raise|throw|continue|break|exit|goto|panic)\b")
_OPENS_BLOCK = (":", "{", ">", "then", "do")
_ENDS_STATEMENT = (";", "{", "}", ")", "]", ":", ">")
_CONTINUATION_SUFFIXES = tuple("\\,=+-*/&|.?")


@dataclass(slots=True)
class _Scope:
    """A statement that encloses the more deeply indented statements after it."""

    indent: int
    unit: int
    code: str
    guard: int | None = None
    """The last early exit in the scope. Without it, later statements would appear unconditional."""


def looks_like_code(line: str) -> bool:
    """Return whether `line`, stripped of indentation, is clearly source code."""
    return bool(_LOOKS_LIKE_CODE.match(line))


def add_code_units(
    units: list[Unit], text: str, lines: Sequence[Line], dependencies: list[int]
) -> None:
    """Append a unit per statement, dependent on `dependencies` and its enclosing statements.

    Both indentation and braces are tracked, since a chunk may have lost either.
    """
    scopes = [_Scope(-1, -1, "")]
    blocks: list[int] = []
    label: _Scope | None = None
    for statement in _split_statements(text, lines):
        code, unit_index = statement.text, len(units)
        unit = Unit(statement.start, statement.end, [*dependencies, *blocks[-1:]])
        units.append(unit)
        # Preprocessor directives are unindented at any nesting depth.
        indent = scopes[-1].indent + 1 if code.startswith("#") else statement.indent
        sibling = None
        while scopes[-1].indent >= indent:
            sibling = scopes.pop()
        parent = scopes[-1]
        unit.dependencies += [
            index for index in (parent.unit, parent.guard) if index not in (-1, None)
        ]
        if sibling and (_BRANCH.match(code) or _END.match(code)):
            unit.dependencies.append(sibling.unit)
            if _END.match(code):
                units[sibling.unit].dependencies.append(unit_index)
        if code.startswith("#") and _BRANCH.match(code) and blocks:
            blocks[-1] = unit_index
        for delimiter in _BLOCK_DELIMITER.finditer(code):
            if delimiter[1]:
                blocks.append(unit_index)
            elif blocks:
                units[blocks.pop()].dependencies.append(unit_index)
        unit.is_standalone = not (_END.match(code) or _CONTROL_HEADER.match(code))
        # A label with no indented body, such as "[production]", governs its own level.
        is_label = code.endswith(":") or (code.startswith("[") and code.endswith("]"))
        if label and indent == label.indent and not is_label:
            unit.dependencies.append(label.unit)
        elif label and (indent < label.indent or label.unit == unit_index - 1):
            label = None
        scopes.append(_Scope(indent, unit_index, code))
        if is_label and (label is None or indent <= label.indent):
            label = scopes[-1]
        if _EXIT.search(code):
            _record_guard(scopes, unit_index)


def _record_guard(scopes: list[_Scope], exit_unit: int) -> None:
    depth = len(scopes) - 1 - (not _CONDITION.match(scopes[-1].code))
    while _CONDITION.match(scopes[depth].code):
        depth -= 1
        scopes[depth].guard = exit_unit


def _split_statements(text: str, lines: Sequence[Line]) -> Iterator[Line]:
    """Yield each indivisible run of lines; its `text` omits strings and comments."""
    offset = lines[0].start
    masked = _STRING_OR_COMMENT.sub(_mask_literal, text[offset : lines[-1].end])
    brackets: list[str] = []
    first, previous, pieces = lines[0], lines[0], list[str]()
    for line in lines:
        raw = masked[line.start - offset : line.end - offset]
        code = raw.replace("\0", "").strip()
        is_nested = masked[line.start - offset - 1] == "\0" or brackets[-1:] in (["("], ["["])
        if pieces and not is_nested and _can_split(pieces, previous, line, code):
            yield first._replace(text=" ".join(pieces), end=previous.end)
            first, pieces = line, []
        for bracket in _BRACKET.findall(code):
            if bracket in "([{":
                brackets.append(bracket)
            elif brackets:
                brackets.pop()
        # Comments and decorators attach to the next statement.
        if code and (pieces or not code.startswith(("@", "#["))):
            pieces.append(code)
        previous = line
    yield first._replace(text=" ".join(pieces), end=previous.end)


def _mask_literal(match: regex.Match[str]) -> str:
    """Return a mask of equal length: a placeholder value for a string, nothing for a comment."""
    return ("\0" if match[0][0] in "/#" else "_").ljust(len(match[0]), "\0")


def _can_split(pieces: list[str], previous: Line, line: Line, code: str) -> bool:
    last = pieces[-1]
    if last.endswith(";") or _END.match(code) or _BRANCH.match(code):
        return True
    if line.indent < previous.indent and not code.startswith(("{", ")", "]")):
        return not _CONTINUES.match(code)
    if last.endswith(_OPENS_BLOCK):
        # One case falls through to the next.
        return not (last.startswith("case") and code.startswith(("case", "default")))
    if _CONTINUES.match(code) or line.indent > previous.indent:
        return False
    if line.after_blank or (_KEY.match(last) and _KEY.match(code)):
        return True
    if last.endswith(_CONTINUATION_SUFFIXES):
        return False
    if _CONDITION.match(last) and not last.endswith("}"):
        return False
    return last.endswith(_ENDS_STATEMENT) or "=" in last
