"""Convert PDF, Office files, HTML, notebooks, subtitles and mail to layouts.

Libraries parse the formats. A converter receives a file's bytes and fetches no linked resource.
"""

import filetype

from pondera.files.blocks import Block, Heading
from pondera.files.plain_text import HTML_SUFFIXES, UnreadableFileError, get_suffix, starts_as_html
from pondera.support.extras import import_optional
from pondera.text.cleaning import is_blank

# Suffix -> (module, function). A module is imported on first use, with its libraries.
_CONVERTERS = {
    ".pdf": ("pdf", "convert_pdf"),
    ".docx": ("office", "convert_docx"),
    ".pptx": ("office", "convert_pptx"),
    ".xlsx": ("office", "convert_xlsx"),
    **dict.fromkeys(HTML_SUFFIXES, ("web", "convert_html")),
    ".ipynb": ("notebook", "convert_notebook"),
    **dict.fromkeys((".srt", ".vtt"), ("subtitles", "convert_subtitles")),
    ".eml": ("mail", "convert_message"),
    ".mbox": ("mail", "convert_mailbox"),
}
CONVERTED_SUFFIXES = tuple(_CONVERTERS)


def detect_converted_format(data: bytes, name: str) -> str | None:
    """Return the suffix of the format of `data`, or None if it has no converter."""
    suffixes = [f".{filetype.guess_extension(data)}", get_suffix(name)]
    fallback = ".html" if starts_as_html(data) else None
    return next((suffix for suffix in suffixes if suffix in _CONVERTERS), fallback)


def convert_file(data: bytes, name: str, suffix: str) -> list[Heading | Block]:
    """Return the layout of the file `name`, whose content `data` is in the format `suffix`."""
    module, function = _CONVERTERS[suffix]
    try:
        converter = getattr(import_optional(f"{__name__}.{module}", "files"), function)
        layout = list(converter(data, name))
    except UnreadableFileError:
        raise
    except ImportError as error:
        raise ImportError(f"{name} needs a converter. {error}") from error
    except Exception as error:  # the libraries have no common exception type for invalid input
        raise UnreadableFileError(
            f"{name} is damaged, or is not a {suffix} file ({type(error).__name__}: "
            f"{error!s:.200}). Save or download it again."
        ) from error
    if all(is_blank(item.text) for item in layout):
        raise UnreadableFileError(f"{name} has no text.")
    return layout
