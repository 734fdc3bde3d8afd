import http.server
import io
import threading

import pytest
from PIL import Image

from documents_in_files import create_docx

PAGE = """<!DOCTYPE html><meta charset="{}"><title>Café Tolm</title><style>p {{}}</style>
<nav><a href="/">Home</a></nav><script>track()</script><p>Open daily.
<h2>Fares<a href="#fares">¶</a></h2>
<p>It’s <b>14</b> <a href="/crowns">crowns</a>.<p>Dogs go free.<!-- not cats -->"""


@pytest.mark.parametrize(
    ("name", "charset", "encoding"),
    [
        ("a.html", "utf-8", "utf-8"),
        ("a.HTM", "iso-8859-1", "cp1252"),
        ("a.html", "iso-8859-1", "utf-8"),
        ("saved.txt", "utf-8", "utf-16"),
    ],
)
def test_page_is_read_without_navigation_or_markup(name, charset, encoding, read_passages):
    assert read_passages(name, PAGE.format(charset).encode(encoding)) == [
        ("Café Tolm\nOpen daily.", name),
        ("Café Tolm > Fares\nIt's 14 crowns.", name),
        ("Café Tolm > Fares\nDogs go free.", name),
    ]


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        (
            "<h2>10<sup>6</sup></h2>2<sup>n+1</sup> on the 1<sup>st</sup>",
            "10^6\n2^(n+1) on the 1st",
        ),
        ("<p>Add <math><mfrac><mn>1</mn><mn>2</mn></mfrac></math> cup.", "Add 1/2 cup."),
        ("<math><msqrt><msup><mi>x</mi><mn>2</mn></msup></msqrt></math>", "sqrt(x^2)"),
        ("<strike>10</strike> <del>15</del> 20 euros", "~~10~~ ~~15~~ 20 euros"),
        ("<span style='text-decoration: line-through'>10</span> 20", "~~10~~ 20"),
        ("<style>.old{text-decoration:line-through}</style><i class=old>10</i> 20", "~~10~~ 20"),
        ("<ol type=a><li>Sign<li>Post</ol>", "a. Sign\nb. Post"),
        ("<ol type=I start=4><li>Sign<li value=9><b>Post</b> it</ol>", "IV. Sign\nIX. Post it"),
        ("<ul><li>Pets<ol><li>Dogs</ol><li>Cars</ul>", "- Pets\n  1. Dogs\n- Cars"),
        (
            "<label><input type=checkbox checked>Vegan</label><input type=checkbox> Halal",
            "[x] Vegan [ ] Halal",
        ),
        (
            "Name: <input value=Ada><input type=hidden value=x> Quay: "
            "<select><option>1<option selected>2</select>",
            "Name: Ada\nQuay: 2",
        ),
        ('<html><head><script src="a.js"/></head><body>20</body></html>', "20"),
        ("<details><summary>Fare?</summary>20</details>", "Fare?\n20"),
        ("<a aria-controls=x>Fare?</a><p id=x style='display:none'>20</p>", "Fare?\n20"),
        ("<body style='display:none'>20", "20"),
        ("<pre>if x:\n    y()</pre>", "```\nif x:\n    y()\n```"),
        ("<table><tr><td><h2>Fares</h2><p>20<td><tr><td><td></table>", "Fares\n20"),
    ],
)
def test_markup_keeps_its_meaning(html, expected, read_texts):
    assert "\n".join(read_texts("a.html", html)) == expected


@pytest.mark.parametrize("attribute", ["hidden", "style='display: none'", "class=old"])
def test_hidden_text_is_not_read(attribute, read_texts, caplog):
    html = f"<style>.old {{display: none}}</style><p {attribute}>10 euros<p>20 euros"
    assert read_texts("a.html", html) == ["20 euros"]
    assert "8 characters of hidden text" in caplog.text


def test_spans_and_images_keep_cells_in_their_columns(read_texts):
    html = """<table><caption>Stores</caption>
        <tr><th rowspan=2>Depot<th rowspan=2>Item<th colspan=2>Stock<tr><th>Count<th>Insured
        <tr><td rowspan=2>Leeds<td>Rope<td>14<td><img src="y.png" alt="Yes">
        <tr><td>Chain<td>9<td></table>"""
    assert read_texts("a.html", html) == [
        "Stores\n\n| Depot | Item | Stock Count | Stock Insured |\n| --- | --- | --- | --- |\n"
        "| Leeds | Rope | 14 | Yes |\n| Leeds | Chain | 9 |  |"
    ]


def test_first_row_of_a_prose_table_is_not_a_header(read_texts):
    html = f"<table><tr><td>1.<td>Dogs?<tr><td>2.<td>{'Cars park on deck two. ' * 200}</table>"
    assert "".join(read_texts("a.html", html)).count("Dogs?") == 1


def test_huge_column_spans_do_not_multiply_the_text(read_texts):
    html = "<p>Fares.<table><tr>" + '<td colspan="1000">x</td>' * 2_000
    assert "".join(read_texts("a.html", html)).count("x") == 2_000


@pytest.mark.parametrize("line", ["<div>The ferry leaves at noon.", "<font size=2>At noon.<br>"])
def test_unclosed_tags_are_read(line, read_texts):
    assert "".join(read_texts("a.html", line * 600)).count("noon") == 600


def test_linked_resources_are_not_fetched(read_texts):
    requested_paths = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/a"
        try:
            html = (
                f'<!DOCTYPE html SYSTEM "{url}"><link rel=stylesheet href="{url}">'
                f'<style>@import "{url}";</style><img src="{url}"><iframe src="{url}"></iframe>Hi'
            )
            assert read_texts("a.html", html) == ["Hi"]
            document = create_docx()
            Image.new("L", (1, 1)).save(image := io.BytesIO(), "PNG")
            picture = document.add_paragraph("Hi").add_run().add_picture(image)
            blip = picture._inline.graphic.graphicData.pic.blipFill.blip
            blip.link, blip.embed = document.part.relate_to(url, "image", is_external=True), None
            assert read_texts("a.docx", document) == ["Hi"]
        finally:
            server.shutdown()
    assert not requested_paths
