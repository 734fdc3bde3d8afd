import io
from datetime import date

import openpyxl
import pptx
import pytest
from docx.oxml import OxmlElement, parse_xml
from docx.oxml.ns import nsdecls
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from documents_in_files import add_run_on_new_page, create_docx


def create_element(xml):
    return parse_xml(f"<root {nsdecls('w', 'w14', 'm')}>{xml}</root>")[0]


def add_table(document, rows):
    table = document.add_table(len(rows), len(rows[0]))
    for cell, text in zip(table._cells, (text for row in rows for text in row), strict=True):
        cell.text = text
    return table


def add_numbering(document, identifier, levels):
    """Define a numbering whose `levels` are (start, format, template) tuples."""
    definitions = "".join(
        f'<w:lvl w:ilvl="{index}"><w:start w:val="{start}"/><w:numFmt w:val="{number_format}"/>'
        f'<w:lvlText w:val="{template}"/></w:lvl>'
        for index, (start, number_format, template) in enumerate(levels)
    )
    numbering = document.part.numbering_part.element
    abstract = f'<w:abstractNum w:abstractNumId="{identifier}">{definitions}</w:abstractNum>'
    numbering.insert(0, create_element(abstract))
    instance = f'<w:num w:numId="{identifier}"><w:abstractNumId w:val="{identifier}"/></w:num>'
    numbering.append(create_element(instance))


def set_numbering(paragraph, identifier, level):
    xml = f'<w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{identifier}"/></w:numPr>'
    paragraph._p.get_or_add_pPr().append(create_element(xml))


def test_docx_keeps_headings_tables_and_accepted_changes(read_passages):
    document = create_docx()
    document.add_heading("Fares", 1)
    paragraph = document.add_paragraph("A crossing costs ")
    for change, text in (("w:del", "12"), ("w:ins", "14")):
        run = paragraph.add_run(text)
        run.bold = True
        run.element.addprevious(tracked := OxmlElement(change))
        tracked.append(run.element)
    paragraph.add_run(" crowns.")
    add_table(document, [["ferry", "fare_eur"], ["Petrel", "9"]])
    assert read_passages("a.docx", document) == [
        ("Fares\nA crossing costs 14 crowns.", "a.docx"),
        ("Fares\n| ferry | fare_eur |\n| --- | --- |\n| Petrel | 9 |", "a.docx"),
    ]


@pytest.mark.parametrize(("page_count", "expected"), [(4, ["1", "2", "3", "4"]), (9, [""] * 3)])
def test_docx_pages_are_cited_only_if_breaks_match_page_count(page_count, expected, read_passages):
    document = create_docx(page_count)
    add_run_on_new_page(document.add_paragraph("Fares are paid "), "on board.")
    document.add_paragraph("Cash only.")
    add_run_on_new_page(document.add_heading("", 1), "Dogs")
    for cell in add_table(document, [["Size", "Fare"], ["S", "0"], ["", ""]])._cells[4:]:
        add_run_on_new_page(cell.paragraphs[0], "free")
    texts, citations = zip(*read_passages("a.docx", document), strict=True)
    assert texts[:2] == ("Fares are paid on board.", "Cash only.")
    assert texts[-1].startswith("Dogs\n| Size | Fare |\n")
    assert texts[-1].endswith("| free | free |")
    assert [citation.partition(", page ")[2] for citation in citations] == expected


@pytest.mark.parametrize(
    ("attribute", "expected"),
    [("superscript", "10^12"), ("strike", "10~~12~~"), ("double_strike", "10~~12~~")],
)
def test_docx_superscripts_and_strikethrough_are_marked(attribute, expected, read_texts):
    document = create_docx()
    cell = add_table(document, [["a", "b"], ["c", "10"]]).cell(1, 1)
    for paragraph in [cell.paragraphs[0], document.add_heading("10"), document.add_paragraph("10")]:
        for digit in "12":
            setattr(paragraph.add_run(digit).font, attribute, True)
    table, text = read_texts("a.docx", document)
    assert table.endswith(f"| c | {expected} |")
    assert text == f"{expected}\n{expected}"


def test_docx_hidden_text_and_comments_are_not_read(read_texts):
    document = create_docx()
    paragraph = document.add_paragraph("The fare is ")
    paragraph.add_run("10 or ").font.hidden = True
    document.add_comment(paragraph.add_run("20 euros."), "Was 10.")
    document.add_paragraph().add_run("The fare is 5 euros.").font.hidden = True
    assert read_texts("a.docx", document) == ["The fare is 20 euros."]


def test_docx_equation_is_read_in_its_sentence(read_texts):
    document = create_docx()
    paragraph = document.add_paragraph("The area is ")
    base, exponent = "<m:e><m:r><m:t>r</m:t></m:r></m:e>", "<m:sup><m:r><m:t>2</m:t></m:r></m:sup>"
    paragraph._p.append(create_element(f"<m:oMath><m:sSup>{base}{exponent}</m:sSup></m:oMath>"))
    paragraph.add_run(".")
    assert read_texts("a.docx", document) == ["The area is $r^{2}$."]


def test_docx_merged_cell_is_repeated_in_each_row(read_texts):
    document = create_docx()
    rows = [["Depot", "Item", "Stock"], ["Leeds", "Rope", "14"], ["", "Chain", "9"]]
    table = add_table(document, rows)
    table.cell(1, 0).merge(table.cell(2, 0))
    assert read_texts("a.docx", document)[0].endswith("| Leeds | Chain | 9 |")


def test_docx_automatic_numbers_are_read_as_displayed(read_texts):
    document = create_docx()
    add_numbering(document, 90, [(7, "decimal", "%1."), (1, "decimal", "%1.%2.")])
    add_numbering(document, 91, [(1, "lowerLetter", "(%1)")])
    for heading in ("Deposit", "Keys"):
        set_numbering(document.add_heading(heading, 1), 90, 0)
        for clause in ("Pay.", "Wait."):
            set_numbering(document.add_paragraph(clause), 90, 1)
    document.add_heading("Steps", 1)
    set_numbering(document.add_paragraph("Sign."), 91, 0)
    document.add_paragraph("Use ink.")
    set_numbering(document.add_paragraph("Post."), 91, 0)
    assert read_texts("a.docx", document) == [
        "7. Deposit\n7.1. Pay.\n7.2. Wait.",
        "8. Keys\n8.1. Pay.\n8.2. Wait.",
        "Steps\n(a) Sign.",
        "Steps\nUse ink.\n\n(b) Post.",
    ]


def test_docx_checkboxes_keep_their_states(read_texts):
    document = create_docx()
    paragraph = document.add_paragraph()
    for state, symbol, label in [(1, "☒", " Vegan "), (0, "☐", " Halal")]:
        control = (
            f'<w:sdt><w:sdtPr><w14:checkbox><w14:checked w14:val="{state}"/></w14:checkbox>'
            f"</w:sdtPr><w:sdtContent><w:r><w:t>{symbol}</w:t></w:r></w:sdtContent></w:sdt>"
        )
        paragraph._p.append(create_element(control))
        paragraph.add_run(label)
    assert read_texts("a.docx", document) == ["[x] Vegan [ ] Halal"]


def test_docx_header_and_footer_are_read_once(read_texts):
    document = create_docx()
    document.add_heading("Fares", 1)
    document.add_paragraph("Cash only.")
    for section in (document.sections[0], document.add_section()):
        section.header.is_linked_to_previous = False
        section.header.paragraphs[0].text = "Contract no. K-2291"
    document.sections[0].footer.paragraphs[0].text = "Draft"
    assert read_texts("a.docx", document) == ["Fares\nCash only.", "Draft", "Contract no. K-2291"]


def test_docx_with_many_empty_paragraphs_is_read(read_texts):
    document = create_docx()
    document.add_paragraph("Cash only.")
    document.element.body.extend(list(create_element(f"<w:body>{'<w:p/>' * 500_000}</w:body>")))
    assert read_texts("a.docx", document) == ["Cash only."]


def test_pptx_is_cited_by_slide(read_passages, caplog):
    presentation = pptx.Presentation()
    slides = [presentation.slides.add_slide(presentation.slide_layouts[1]) for _ in range(4)]
    slides[0].shapes.title.text = "Fares"
    slides[0].placeholders[1].text = "Adults pay 14.\nThe tank holds 10"
    exponent = slides[0].placeholders[1].text_frame.paragraphs[1].add_run()
    exponent.text = "6"
    exponent.font._element.set("baseline", "30000")
    slides[0].notes_slide.notes_text_frame.text = "Mention dogs."
    slides[1].shapes.title.text = "Obsolete fares"
    slides[1].element.set("show", "0")
    Image.new("L", (8, 8)).save(image := io.BytesIO(), "JPEG")
    slides[2].shapes.add_picture(image, 0, 0)
    chart = CategoryChartData()
    chart.categories = ["May"]
    chart.add_series("Trips", [31])
    slides[3].shapes.add_chart(XL_CHART_TYPE.COLUMN_CLUSTERED, 0, 0, 999, 999, chart)
    assert read_passages("a.pptx", presentation) == [
        ("Fares\n- Adults pay 14.\n- The tank holds 10^6", "a.pptx, slide 1"),
        ("Fares\nMention dogs.", "a.pptx, slide 1"),
        ("|  | Trips |\n| --- | --- |\n| May | 31 |", "a.pptx, slide 4"),
    ]
    assert "'a.pptx, slide 2' is hidden" in caplog.text
    assert "'a.pptx, slide 3' has no text" in caplog.text


def test_xlsx_rows_have_their_column_names_and_sheet(read_passages, caplog):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.title = "Fares"
    rows = [[f"Boat{number}", number, date(2026, 3, 1)] for number in range(200)]
    for row in [["Summer fares"], [], ["Ferry", "Fare", "From"], *rows[:100], [], *rows[100:]]:
        sheet.append(row)
    for row in [[], ["Quay", "Depth"], ["North", 7]]:
        sheet.append(row)
    exponent = TextBlock(InlineFont(vertAlign="superscript"), "6")
    workbook.create_sheet("Tanks").append([CellRichText("10", exponent)])
    workbook.create_sheet("Old").append(["Obsolete"])
    workbook["Old"].sheet_state = "hidden"
    title, *tables, quays, tank = read_passages("a.xlsx", workbook)
    assert title == ("Fares\nSummer fares", "a.xlsx, sheet Fares")
    assert len(tables) > 2
    assert all(text.startswith("Fares\n| Ferry | Fare | From |\n") for text, _ in tables)
    assert tables[-1][0].endswith("| Boat199 | 199 | 2026-03-01 |")
    assert quays[0].startswith("Fares\n| Quay | Depth |")
    assert tank == ("Tanks\n10^6", "a.xlsx, sheet Tanks")
    assert "'a.xlsx, sheet Old' is hidden" in caplog.text


def test_xlsx_formula_without_a_saved_result_is_reported(read_texts, caplog):
    workbook = openpyxl.Workbook()
    for row in [["Ferry", "Fare"], ["Petrel", "=4+5"]]:
        workbook.active.append(row)
    assert read_texts("a.xlsx", workbook)[0].endswith("| Petrel |  |")
    assert "1 formula(s) without a saved result" in caplog.text


def test_xlsx_header_of_two_rows_is_merged(read_texts):
    workbook = openpyxl.Workbook()
    for row in [["Ferry", "Fare"], ["name", "adult", "child"], ["Tern", 9, 4]]:
        workbook.active.append(row)
    workbook.active.merge_cells("B1:C1")
    assert "| Ferry name | Fare adult | Fare child |" in read_texts("a.xlsx", workbook)[0]
