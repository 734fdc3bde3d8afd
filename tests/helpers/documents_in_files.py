"""Generate small PDF and Word files."""

import textwrap

import docx
from docx.oxml import OxmlElement
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas


def write_pdf(path, pages, password=None):
    """Write one page for each text in `pages`. None is a scanned page: an image with no text."""
    canvas = Canvas(str(path), encrypt=password)
    for page in pages:
        if page is None:
            canvas.drawImage(ImageReader(Image.new("L", (8, 8))), 0, 0, 500, 700)
        else:
            text = canvas.beginText(60, 780)
            text.textLines([row for line in page.split("\n") for row in textwrap.wrap(line, 90)])
            canvas.drawText(text)
        canvas.showPage()
    canvas.save()
    return path


def create_docx(page_count=1):
    """Return an empty document whose properties state `page_count`, as Word's do."""
    document = docx.Document()
    parts = document.part.package.iter_parts()
    (properties,) = (part for part in parts if part.partname.endswith("app.xml"))
    properties._blob = properties.blob.replace(b"<Pages>1<", f"<Pages>{page_count}<".encode())
    return document


def add_run_on_new_page(paragraph, text):
    """Append `text` to `paragraph`, after the marker that Word saves where a page starts."""
    run = paragraph.add_run(text)
    run.element.insert(0, OxmlElement("w:lastRenderedPageBreak"))
