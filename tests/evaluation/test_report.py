"""The HTML report, in a real browser."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from langchain_core.documents import Document
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from harbour import PASSAGES, QUESTION
from overlap_models import create_selector
from pondera import ContextSelector, TopK
from pondera.cli.app import app
from pondera.evaluation import Comparison, compare, evaluate, load_cases
from pondera.evaluation.report import MARKED_VERDICT_WORDING
from pondera.evaluation.verdict import compute_verdict

pytestmark = pytest.mark.usefixtures("output_store")

STORED = Path(__file__).parents[1] / "stored"
PHONE = {"width": 390, "height": 700}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser, tmp_path):
    """Write a report and open it in a new tab. A script error or a request fails the test."""
    errors, profiles = [], {}

    def open_tab(*outcomes, view="marking", profile="default", name="report.html", **options):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        is_comparison = isinstance(outcomes[0], Comparison)
        (outcomes[0] if is_comparison else Comparison(outcomes, {})).save_report(path)
        if profile not in profiles:
            profiles[profile] = browser.new_context(offline=True, **options)
        page = profiles[profile].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(path.as_uri()) or errors.append(sent))
        page.goto(path.as_uri())
        if view == "marking":
            page.get_by_role("button", name="Mark passages").click()
        return page

    yield open_tab
    for context in profiles.values():
        context.close()
    assert not errors


class FixedScorer:
    """A scorer that prefers the passages at `indices`."""

    scale = "probability"

    def __init__(self, texts, indices, relevance=0.9):
        self.selected, self.relevance = [texts[index] for index in indices], relevance

    def score(self, query, texts):
        return [self.relevance if text in self.selected else 1e-6 for text in texts]


class FixedCompressor:
    def __init__(self, indices):
        self.indices = indices

    def compress_documents(self, documents, query):
        return [documents[index] for index in self.indices]


def make_outcome(
    number, pondera=(0, 1), reranker=(0, 2), relevance=0.9, texts=None, options=None, **question
):
    """Compare on question `number`, where each system returns the given indices of the pool."""
    texts = texts or [f"Passage {number}.{index} says " + "little. " * 40 for index in range(4)]
    scorer = FixedScorer(texts, pondera, relevance)
    selector = create_selector(method=TopK(), top_n=len(pondera), scorer=scorer, **options or {})
    (outcome,) = compare(
        [{"question": f"Question {number}?"} | question],
        retriever=lambda _: list(map(Document, texts)),
        reranker=FixedCompressor(reranker),
        selector=selector,
    ).outcomes
    return outcome


def get_checkbox(page, question, passage):
    heading = page.get_by_role("heading", name=question)
    return page.locator("#forms section", has=heading).get_by_label(passage).first


def toggle(page, number, *passages):
    for passage in passages:
        label = f"Passage {number}.{passage}" if isinstance(passage, int) else passage
        get_checkbox(page, f"Question {number}?", label).click()


def get_checked(page):
    labels = page.locator("#forms label:has(:checked)").all_text_contents()
    return sorted(label.partition("Passage ")[2][:3] or "none" for label in labels)


def save_labels(page, directory):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save labels").click()
    download.value.save_as(path := directory / download.value.suggested_filename)
    return path


def load_labels(page, path):
    page.locator("#loaded").evaluate("status => status.replaceChildren()")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Load saved labels").click()
    chooser.value.set_files(path)
    expect(page.locator("#loaded")).not_to_be_empty()
    return page.locator("#loaded").inner_text()


def get_verdict(page):
    return " ".join(page.locator("#headline, #grounds").all_text_contents())


def run_evaluate(*arguments):
    return CliRunner().invoke(app, ["evaluate", *map(str, arguments)]).stdout


def save_and_evaluate(page, directory):
    return run_evaluate(save_labels(page, directory)).splitlines()[-1]


def test_page_and_command_give_the_hand_computed_verdict(open_report, tmp_path):
    page = open_report(*map(make_outcome, range(12)))
    marks = [(1,)] * 7 + [(0, 1), (0, 1, 2), (0,), ("None of these",)]
    for number, passages in enumerate(marks):
        toggle(page, number, *passages)
    pondera, reranker = (7 + 1 + 2 / 3 + 1) / 10, (1 / 2 + 2 / 3 + 1) / 10
    expected = (
        f"Better: pondera beats the reranker. Marked passages in the context: {pondera:.0%} for "
        f"pondera and {reranker:.0%} for the reranker. Of 10 questions, pondera is ahead on 8 and "
        "behind on 0."
    )
    status = page.get_by_role("status").inner_text()
    assert status == "11 of 12 questions marked, verdict so far: better"
    labels = save_labels(page, tmp_path)
    assert get_verdict(page) == run_evaluate(labels).splitlines()[-1] == expected
    assert json.loads(run_evaluate(labels, "--json"))["unanswerable"] == 1


def test_script_and_python_give_identical_verdicts(open_report):
    generator, trials = np.random.default_rng(0), []
    for _ in range(300):
        size, scale = generator.choice([1, 6, 8, 40, 200]), generator.choice([1, 2, 3, 7, 8])
        rival = generator.integers(0, scale + 1, size)
        changes = generator.choice([-1, 0, 1], size, p=generator.dirichlet([1, 4, 1]))
        trials.append(np.column_stack([np.clip(rival + changes, 0, scale), rival]) / scale)
    actual = open_report(make_outcome(0)).evaluate(
        "json => JSON.parse(json).map((pairs) => computeVerdict(pairs, data.rules, data.wording))",
        json.dumps([pairs.tolist() for pairs in trials]),
    )
    expected = [compute_verdict(*pairs.T, **MARKED_VERDICT_WORDING) for pairs in trials]
    assert [f"{item['headline']} {item['grounds']}" for item in actual] == list(map(str, expected))
    assert {verdict.outcome for verdict in expected} == {"better", "worse", "level", "too few"}


def test_two_tabs_share_their_marks(open_report):
    first, second = (open_report(make_outcome(0), make_outcome(1)) for _ in range(2))
    toggle(first, 0, 1)
    expect(get_checkbox(second, "Question 0?", "Passage 0.1")).to_be_checked()
    toggle(second, 1, "None of these")
    toggle(second, 0, 2)
    expect(get_checkbox(first, "Question 0?", "Passage 0.2")).to_be_checked()
    assert get_checked(first) == get_checked(second) == ["0.1", "0.2", "none"]


def test_saving_from_a_regenerated_report_loses_no_mark(open_report, tmp_path):
    original = list(map(make_outcome, range(6)))
    page = open_report(*original)
    for number in range(5):
        toggle(page, number, 1)
    toggle(page, 3, 0)
    toggle(page, 5, "None of these")
    checked, verdict = get_checked(page), get_verdict(page)
    assert save_and_evaluate(page, tmp_path) == verdict

    # Question 1 has a new passage, 2 and 3 no longer show a relevant one, and 4 and 5 are gone.
    regenerated = [original[0], make_outcome(1, (1, 3)), *(make_outcome(n, (0,)) for n in (2, 3))]
    page = open_report(*regenerated)
    assert page.get_by_role("status").inner_text() == (
        "3 of 4 questions marked, 1 with new passages, 2 more from other reports, "
        "verdict so far: too few"
    )
    assert "100% for pondera and 50% for the reranker. Of 2 questions" in get_verdict(page)
    assert save_and_evaluate(page, tmp_path) == get_verdict(page)

    # The marks survive a second browser that cannot show them all, and reach a third.
    second = open_report(*regenerated, profile="second")
    assert load_labels(second, save_labels(page, tmp_path)) == (
        "Applied 10 of 18 marks. For passages that this report does not show, kept for saving: 8."
    )
    assert get_verdict(second) == get_verdict(page)
    third = open_report(*original, profile="third")
    assert load_labels(third, save_labels(second, tmp_path)) == "Applied 18 of 18 marks."
    assert (get_checked(third), get_verdict(third)) == (checked, verdict)

    assert "Passage 1.3" in page.locator("label:has(b:text-is('New'))").inner_text()
    toggle(page, 1, "None of the new ones")
    assert "Of 3 questions" in get_verdict(page)
    assert save_and_evaluate(page, tmp_path) == get_verdict(page)


def test_marks_of_a_report_in_another_directory_are_not_saved(open_report, tmp_path):
    toggle(open_report(make_outcome(0), name="other/report.html"), 0, 1)
    toggle(page := open_report(make_outcome(1)), 1, 1)
    assert "Passage 0" not in save_labels(page, tmp_path).read_text()


def test_loading_counts_the_applied_marks_and_replaces_none(open_report, tmp_path):
    page = open_report(*map(make_outcome, range(3)))
    for number, passage in enumerate([1, "None of these", 2]):
        toggle(page, number, passage)
    labels = save_labels(page, tmp_path)
    unrelated = open_report(make_outcome(0, texts=list("abcd")), profile="unrelated")
    assert load_labels(unrelated, labels).startswith("Applied 0 of 9 marks.")
    other = open_report(*map(make_outcome, range(3)), profile="other")
    toggle(other, 2, 1)
    (truncated := tmp_path / "truncated.jsonl").write_text(f'{labels.read_text()}{{"query": "cut')
    assert "line 4 is not one that a report saved" in load_labels(other, truncated)
    assert get_checked(other) == ["2.1"]
    labels.write_bytes(labels.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_labels(other, labels) == (
        "Applied 6 of 9 marks. Already here: 1. Marked differently here, and left unchanged: 2."
    )
    assert get_checked(other) == ["0.1", "2.1", "none"]


def test_repeated_question_counts_once(open_report, tmp_path):
    page = open_report(*map(make_outcome, (0, 0, 1)))
    toggle(page, 0, 1)
    toggle(page, 1, 2)
    earlier = save_labels(page, tmp_path).read_text()
    toggle(page, 1, 1)
    labels = save_labels(page, tmp_path)
    labels.write_text(earlier + labels.read_text())
    assert "Of 2 questions" in get_verdict(page)
    assert run_evaluate(labels).splitlines()[-1] == get_verdict(page)
    other = open_report(*map(make_outcome, (0, 1)), profile="other")
    load_labels(other, labels)
    assert get_verdict(other) == get_verdict(page)


@pytest.mark.parametrize(("version", "mark_count"), [(1, "1 mark"), (2, "2 marks")])
def test_label_files_of_earlier_releases_load(open_report, version, mark_count):
    record = json.loads((path := STORED / f"labels-{version}.jsonl").read_text())
    texts = [passage["text"] for passage in record["passages"]]
    page = open_report(make_outcome(0, (0,), (1,), texts=texts, question=record["query"]))
    assert load_labels(page, path) == f"Applied {version} of {mark_count}."
    expect(get_checkbox(page, record["query"], "Dogs may travel")).to_be_checked()


def test_browser_marks_of_an_earlier_release_are_migrated(open_report):
    page = open_report(make_outcome(0))
    page.evaluate("localStorage.setItem('pondera-mark-1:fa4b1a064907ab934ee9f76e250baadc', true)")
    page.reload()
    assert get_checked(page) == ["0.1"]
    toggle(page, 0, 1)
    page.reload()
    assert get_checked(page) == []


def test_page_has_one_verdict_and_its_figures_match_the_list(open_report):
    outcomes = [
        make_outcome(0, answer="Passage 0.1"),
        make_outcome(1, (0,), (0,), answer="Passage 1.0"),
        make_outcome(2, (0,), (0, 1, 2), answer="A sentence that no passage contains."),
    ]
    page = open_report(*outcomes, view="results")
    assert "100% for pondera and 50% for the reranker. Of 2 questions" in get_verdict(page)
    assert "differ on 2 of 3 questions, in 4 of 7 passages" in page.inner_text(".summary")
    assert page.locator(".differing").all_inner_texts() == ["2 of 3 passages differ"] * 2
    assert page.locator(".passage.only").count() == 4
    assert page.locator("summary", has_text="answer unmatched").count() == 1
    run_verdict = get_verdict(page)
    page.get_by_role("button", name="Mark passages").click()
    toggle(page, 0, 2)
    assert "Marked passages in the context: 0% for pondera" in get_verdict(page)
    assert page.locator("#results").text_content().count("Too few questions") == 1
    toggle(page, 0, 2)
    assert get_verdict(page) == run_verdict


def test_reload_keeps_the_view_and_scroll_position(open_report):
    page = open_report(*map(make_outcome, range(8)))
    for number in (0, 5, 4):
        toggle(page, number, 1)
    page.get_by_role("heading", name="Question 4?").evaluate("h => h.parentNode.scrollIntoView()")
    offset = page.evaluate("scrollY")
    page.reload()
    assert page.locator("#results").is_hidden()
    assert page.evaluate("scrollY") == offset > 1000
    for number in (6, 7, 1):
        page.get_by_role("button", name="Next unmarked").click()
        expect(page.get_by_role("heading", name=f"Question {number}?")).to_be_focused()
        expect(page.get_by_role("heading", name=f"Question {number}?")).to_be_in_viewport()


def test_questions_are_sorted_by_importance(open_report):
    off_topic, same = make_outcome(0, (0,), (1, 2), relevance=0.001), make_outcome(1, (0,), (0,))
    deciding = make_outcome(3, (0, 1, 2), (0, 1, 3), answer="Passage 3.3")
    page = open_report(off_topic, same, make_outcome(2), deciding, view="results")

    def get_order():
        return [int(text[-2]) for text in page.locator(".question").all_text_contents()]

    assert get_order() == [3, 2, 0, 1]
    assert page.locator("details[open] .question").all_inner_texts() == ["Question 3?"]
    weak = page.locator("details", has_text="nothing matches well")
    assert weak.locator(".question").all_inner_texts() == ["Question 0?"]
    page.get_by_role("button", name="Mark passages").click()
    toggle(page, 0, 1)
    assert get_order() == [0, 3, 2, 1]


def test_phone_layout_keeps_the_focus_and_question_visible(open_report):
    medium = make_outcome(1, question="Question 1? " + "And what about the rest? " * 4)
    page = open_report(make_outcome(0), medium, make_outcome(2), viewport=PHONE)
    page.locator("#forms input").last.focus()
    is_on_top = """element => {
        const { left, top, width, height } = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(left + width / 2, top + height / 2));
    }"""
    for key in ["Shift+Tab"] * 11 + ["Tab"] * 11:
        page.keyboard.press(key)
        assert page.locator(":focus").evaluate(is_on_top)
        assert page.locator("section:has(:focus) h2").evaluate(is_on_top)
    page.get_by_role("button", name="Results").click()
    count_lines = """cells => cells.map((cell) => {
        const range = new Range();
        range.selectNodeContents(cell);
        return range.getClientRects().length;
    })"""
    assert page.locator("tr:first-child th").evaluate_all(count_lines) == [1, 1]


def test_long_question_is_not_clipped_on_a_phone(open_report):
    question = "Question 0? " + "And what about the rest? " * 60 + "x" * 200
    page = open_report(make_outcome(0, question=question, answer="Passage 0.1"), viewport=PHONE)
    toggle(page, 0, 1)  # fails if the question covers the checkbox
    assert page.locator("#forms h2").evaluate("h => h.scrollHeight <= h.clientHeight")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.get_by_role("button", name="Results").click()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_trimmed_passage_is_marked_separately_from_its_original(open_report, tmp_path):
    texts = ["The question is short. " + "It says little else. " * 40 + "Passage 0.0 ends."]
    options = {"trim": True, "max_tokens": 70}
    page = open_report(make_outcome(0, (0,), (0,), texts=texts, options=options))
    toggle(page, 0, 0)
    assert "0% for pondera and 100% for" in get_verdict(page)
    toggle(page, 0, "…")
    assert "100% for pondera and 100% for" in get_verdict(page)
    assert save_and_evaluate(page, tmp_path) == get_verdict(page)


@pytest.mark.models
@pytest.mark.skipif(os.name == "nt", reason="Windows allows no < in a file name")
def test_files_to_evaluate_end_to_end_with_markup_in_user_text(open_report, tmp_path):
    script = "<script>document.title='ran'</script><img src=x>"
    (directory := tmp_path / "documents").mkdir()
    file = directory / "<script>document.title='ran'<b>.txt"
    file.write_text(f"Cats travel in a basket. {script} {{{{1}}}}")
    for index, text in enumerate(PASSAGES):
        (directory / f"harbour-{index}.txt").write_text(text)
    cats = f"Can cats travel? </script>{script}"
    history = [{"role": "<i>user", "content": f"Hello {script}"}]
    questions = [QUESTION, {"question": cats, "history": history}, "Is there a casino?"]
    comparison = compare(questions, directory, selector=ContextSelector(top_n=2))
    page = open_report(comparison, view="results")
    assert page.locator("#headline").inner_text() == "No verdict on quality yet."
    passages = page.locator(".system:first-child .passage")
    assert passages.filter(has_text="Why: ").count() == passages.count() > 0
    page.get_by_role("button", name="Mark passages").click()
    for view in ("#results", "#marking"):
        content = page.locator(view).text_content()
        for text in (cats, f"basket. {script} {{{{1}}}}", file.name, f"<i>user: Hello {script}"):
            assert text in content
    assert (page.locator("script").count(), page.locator("img, i").count()) == (2, 0)
    form_text = page.locator("#forms").inner_text()
    assert not any(word in form_text for word in ("Reranker", "weight", "relevance"))

    get_checkbox(page, QUESTION, "None of these").check()
    get_checkbox(page, QUESTION, "founded in 1887").check()
    get_checkbox(page, "Can cats travel?", "in a basket").check()
    get_checkbox(page, "Is there a casino?", "None of these").check()
    assert "100% for pondera and 50% for the reranker" in get_verdict(page)
    cases = load_cases(labels := save_labels(page, tmp_path))
    assert str(evaluate(cases).verdict) == get_verdict(page)
    (ferry,) = (case for case in cases if case.query == QUESTION)
    (relevant_id,) = ferry.labels
    assert ferry.metadata[int(relevant_id)]["source"].endswith("harbour-1.txt")
    assert [list(case.history) for case in cases if case.query == cats] == [history]
    lines = run_evaluate(labels, "--top-n", 1).splitlines()
    assert any(line.startswith("Selected again") for line in lines)
    assert lines[-1] == get_verdict(page)
