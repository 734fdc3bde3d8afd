import gzip
import re
from pathlib import Path

import pytest
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph, SimpleDocTemplate, Table

from documents_in_files import write_pdf
from pondera.files.file_set import FileSet

GRID = [("GRID", (0, 0), (-1, -1), 1, "black")]


def create_paragraph(markup):
    return Paragraph(markup, getSampleStyleSheet()["Normal"])


def write_flowables(*flowables):
    SimpleDocTemplate("a.pdf").build(list(flowables))


def test_passages_are_cited_by_page(read_passages, caplog):
    path = write_pdf(Path("a.pdf"), ["Fares are:", "", "Dogs travel free.", None])
    expected = [("Fares are:", "a.pdf, page 1"), ("Dogs travel free.", "a.pdf, page 3")]
    assert read_passages("a.pdf") == read_passages("a.pdf", chunk_size=1000) == expected
    assert "scanned or damaged: page 2, page 4." in caplog.text
    assert FileSet([path]).chunks[1].metadata == {"source": "a.pdf", "page": 3}
    assert read_passages("download", path.read_bytes())[1][1] == "download, page 3"
    assert read_passages("a.pdf.gz", gzip.compress(path.read_bytes()))[1][1] == "a.pdf.gz, page 3"


def test_pages_after_the_thousandth_are_read(read_passages):
    write_pdf("a.pdf", [""] * 1_000 + ["Dogs travel free."])
    assert read_passages("a.pdf") == [("Dogs travel free.", "a.pdf, page 1001")]


def test_hyphenated_word_is_joined_only_if_it_also_occurs_unbroken(read_texts):
    write_pdf("a.pdf", ["Each cros-\nsing is duty-\nfree.", "One crossing a day."])
    assert read_texts("a.pdf")[0] == "Each crossing is duty-\nfree."


def test_wrapped_sentence_is_one_line(read_texts):
    text = "Daily, " + "the ferry leaves at dawn, " * 9 + "and returns."
    write_pdf("a.pdf", [text])
    assert read_texts("a.pdf") == [text]


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("Tank 106 holds 10<super>6</super> litres.", "Tank 106 holds 10^6 litres."),
        ("Use 10<super>-12</super> or 2<super>n+1</super> g.", "Use 10^-12 or 2^(n+1) g."),
        ("On the 1<super>st</super> day add H<sub>2</sub>O.", "On the 1st day add H2O."),
        ("For 10 stops: <strike>10</strike> 20 euros.", "For 10 stops: ~~10~~ 20 euros."),
        ("It is <u>not</u> <b>a_b*c</b> or <i>d</i>.", "It is not a_b*c or d."),
    ],
)
def test_superscripts_and_strikethrough_are_marked(markup, expected, read_texts):
    write_flowables(create_paragraph(markup))
    assert read_texts("a.pdf") == [expected]


def test_blank_cells_keep_values_in_their_columns(read_texts):
    rows = [["Item", "Debit", "Credit"], ["Rent *", "900", ""], ["Refund", "", "250"]]
    rows.append(["Debt", create_paragraph("10<super>6</super>"), ""])
    write_flowables(Table(rows, colWidths=80, style=GRID))
    assert read_texts("a.pdf") == [
        "| Item | Debit | Credit |\n| --- | --- | --- |\n| Rent * | 900 |  |\n"
        "| Refund |  | 250 |\n| Debt | 10^6 |  |"
    ]


def test_table_drawn_by_column_is_read_by_row(read_texts):
    canvas = Canvas("a.pdf")
    for x, column in [(72, ["Town", "Leeds", "York", "Hull"]), (200, ["Depots", "3", "5", "8"])]:
        for index, text in enumerate(column):
            canvas.drawString(x, 700 - 20 * index, text)
    canvas.save()
    assert "| York | 5 |" in read_texts("a.pdf")[0]


def test_table_header_is_repeated_on_later_pages(read_passages):
    rows = [[f"Boat{number}", str(number + 10), str(number)] for number in range(100)]
    write_flowables(Table([["Ferry", "Adult", "Child"], *rows], colWidths=80, style=GRID))
    texts, citations = zip(*read_passages("a.pdf"), strict=True)
    assert citations[-1] == "a.pdf, page 3"
    assert all(text.startswith("| Ferry | Adult | Child |\n") for text in texts)
    assert re.findall(r"Boat\d+", "".join(texts)) == [row[0] for row in rows]


@pytest.mark.parametrize(
    ("box_x", "label_x", "expected"),
    [(72, 92, ["[x] Vegan", "[ ] Halal"]), (120, 72, ["Vegan [x]", "Halal [ ]"])],
)
def test_form_values_and_checkbox_states_are_read(box_x, label_x, expected, read_texts):
    canvas = Canvas("a.pdf")
    canvas.drawString(72, 700, "Policy number:")
    canvas.acroForm.textfield(name="policy", value="HX-4471", x=170, y=694, height=20)
    for y, label, is_checked in [(650, "Vegan", True), (620, "Halal", False)]:
        canvas.acroForm.checkbox(name=f"box{y}", checked=is_checked, x=box_x, y=y - 3, size=14)
        canvas.drawString(label_x, y, label)
    canvas.showPage()
    canvas.save()
    assert "\n".join(read_texts("a.pdf")).split("\n") == ["Policy number: HX-4471", *expected]


@pytest.mark.parametrize("page_count", [2, 3])
@pytest.mark.parametrize("header", ["Harbour Lettings", "Clause {0}{0} applies here"])
def test_sentence_across_pages_is_one_passage(page_count, header, read_passages):
    bodies = ["The deposit is refunded within", "45 days of departure. Dogs are welcome.", "End."]
    canvas = Canvas("a.pdf")
    for number, body in enumerate(bodies[:page_count], start=1):
        canvas.drawString(72, 810, header.format("ABC"[number - 1]))
        canvas.drawString(72, 90 if number == 1 else 750, body)
        canvas.drawString(270, 30, f"Page {number} of {page_count}")
        canvas.showPage()
    canvas.save()
    passages = read_passages("a.pdf")
    assert ("The deposit is refunded within 45 days of departure.", "a.pdf, page 1") in passages
    assert ("Dogs are welcome.", "a.pdf, page 2") in passages
    assert [text for text, _ in passages].count(header.format("A")) == 1


def test_damaged_page_is_named_in_a_warning(read_texts, caplog):
    data = bytearray(write_pdf(Path("a.pdf"), ["Fares.", "Dogs travel free."]).read_bytes())
    start, end = list(re.finditer(rb"\bstream\s+(.*?)endstream", data, re.DOTALL))[1].span(1)
    data[start:end] = bytes(end - start)
    assert read_texts("a.pdf", bytes(data)) == ["Fares."]
    assert "damaged: page 2." in caplog.text
