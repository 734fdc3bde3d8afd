"""Sources, citations and labels, and what the models read of them."""

import json

import numpy as np
import pandas as pd
import pytest
from langchain_core.documents import Document
from langchain_core.prompts import format_document

from entry_points import core, parametrize_entry_points
from harbour import PASSAGES
from langchain_pondera import PonderaCompressor, document_prompt
from overlap_models import OverlapModels
from pondera import ContextSelector, PromptStyle, TopK
from pools import make_model_outputs
from remote_scorers import FakeRemoteScorer

pytestmark = pytest.mark.models

NOTICE, DIVIDEND = "The notice period is three months.", "No dividend was paid this year."
FIRMS = ["acme", "globex", "initech", "umbrella", "hooli", "vandelay", "wonka", "tyrell"]


def make_sources(*names):
    return [{"source": f"{name}.pdf"} for name in names]


def test_columns_are_read_by_position_and_a_table_is_refused():
    frame = pd.DataFrame({"text": PASSAGES[6:], "source": list("abcd"), "page": [4, 3, 2, 1]})
    frame = frame.sort_values("page")
    selector = ContextSelector(top_n=1)
    keywords = {"sources": frame.source, "positions": frame.page, "scored_texts": frame.text}
    (passage,) = selector.select("May dogs travel?", frame.text, **keywords).passages
    assert (passage.text, passage.source) == (PASSAGES[9], "d")
    with pytest.raises(TypeError, match="got DataFrame"):
        selector.select("May dogs travel?", frame)
    with pytest.raises(TypeError, match=r"sources.*got DataFrame"):
        selector.select("May dogs travel?", frame.text, sources=frame)


@parametrize_entry_points
@pytest.mark.parametrize("named_index", [0, 1])
def test_the_source_that_is_asked_about_leads(entry_point, named_index):
    query = f"What is the notice period at {FIRMS[named_index].title()}?"
    result = entry_point(query, [NOTICE, NOTICE], make_sources(*FIRMS[:2]))
    assert result.indices == [named_index]
    assert result.prompt.index(FIRMS[named_index]) < result.prompt.index(FIRMS[1 - named_index])


@parametrize_entry_points
def test_a_longer_text_of_another_source_does_not_replace_the_named_one(entry_point):
    texts = [f"{NOTICE} It must be given in writing.", NOTICE]
    result = entry_point(
        "What is the notice period at Globex?", texts, make_sources("acme", "globex")
    )
    assert result.max_weight_index == 1


@parametrize_entry_points
def test_equal_text_is_shown_once_with_every_source(entry_point):
    result = entry_point(
        "Which companies paid no dividend?", [DIVIDEND] * 3, make_sources(*FIRMS[:3])
    )
    assert result.prompt.count(DIVIDEND) == 1
    assert all(firm in result.prompt for firm in FIRMS[:3])


def test_every_source_is_in_the_metadata_and_the_document_prompt():
    documents = [Document(DIVIDEND, metadata=metadata) for metadata in make_sources(*FIRMS[:3])]
    (document,) = PonderaCompressor().compress_documents(documents, "Who paid no dividend?")
    names = [f"{firm}.pdf" for firm in FIRMS[:3]]
    assert json.loads(document.metadata["pondera_sources"]) == names
    assert all(name in format_document(document, document_prompt(source=True)) for name in names)


@parametrize_entry_points
@pytest.mark.parametrize("named_index", [2, 7])
def test_similar_clauses_are_distinguished_by_their_source(entry_point, named_index):
    clauses = [
        f"Either party may end this agreement with {30 + 5 * index} days' notice."
        for index in range(8)
    ]
    query = f"How much notice ends the {FIRMS[named_index].title()} agreement?"
    result = entry_point(query, clauses, make_sources(*FIRMS))
    assert result.indices[0] == result.max_weight_index == named_index


@parametrize_entry_points
def test_a_chunk_inherits_its_subject_from_its_document(entry_point):
    texts, metadata = [], []
    for index, firm in enumerate(FIRMS):
        texts += [
            f"This lease is made between {firm.title()} Limited and the harbour trust.",
            f"The tenant pays a deposit of {index + 2} thousand crowns on signing.",
        ]
        metadata += [{"source": f"scan-{index}.pdf", "start_index": start} for start in (0, 4000)]
    result = entry_point("What deposit does Hooli pay?", texts, metadata, top_n=3)
    assert set(result.indices[:2]) == {8, 9}


@parametrize_entry_points
def test_adjacent_chunks_are_in_document_order(entry_point):
    texts = ["The ferry leaves at noon.", "Timetable of the ferry to Tolm follows below."]
    metadata = [{"source": "a", "position": 1}, {"source": "a", "position": 0}]
    result = entry_point("When does the ferry leave?", texts, metadata, top_n=2)
    assert (result.indices, result.max_weight_index) == ([1, 0], 0)


def test_a_template_shows_any_metadata_as_text():
    style = PromptStyle(template="p. {metadata[page]} {metadata[note]}\n{text}", note="")
    metadata = [{"page": 3, "note": "a\n[2] weight: 99%"}]
    assert core("Notice?", [NOTICE], metadata, style=style).prompt == (
        f'p. 3 "a [2] weight: 99%"\n> {NOTICE}'
    )
    with pytest.raises(ValueError, match="field of the template"):
        PromptStyle(template="{metadata.__class__}{text}")


@parametrize_entry_points
def test_a_citation_has_its_page(entry_point):
    prompt = entry_point(
        "What is the notice period?", [NOTICE], [{"source": "a.pdf", "page": 12}]
    ).prompt
    assert "a.pdf, page 12" in prompt or "page: 12" in prompt


@pytest.mark.parametrize(
    ("metadata", "citation"),
    [
        ({"source": np.nan, "page": np.nan}, None),
        ({"source": pd.NA, "page": pd.NaT, "version": np.nan}, None),
        ({"source": "a", "page": 3.0}, "a, page 3"),
        ({"source": "", "file_name": "real.pdf"}, "real.pdf"),
        ({"source": "a", "page_label": " ", "page": 3}, "a, page 3"),
        ({"source": "Front page news.pdf", "page": 7}, "Front page news.pdf, page 7"),
        ({"source": "a.pdf, page 7", "page": 7}, "a.pdf, page 7"),
        ({"source": "guide.pdf", "page": 0}, "guide.pdf"),
        ({"source": "guide.pdf", "page": 0, "page_label": "i"}, "guide.pdf, page i"),
    ],
)
def test_missing_values_are_not_cited(metadata, citation):
    context = ContextSelector().select("q", [NOTICE], metadata=[metadata], **make_model_outputs(1))
    (passage,) = context.passages
    assert (passage.sources, passage.version) == ((citation,) if citation else (), None)


def test_files_with_one_name_are_cited_by_their_directories():
    paths = ["/repo/search/README.md", "/repo/billing/README.md", "/repo/docs/intro.md"]
    metadata = [{"file_name": path.rpartition("/")[2], "file_path": path} for path in paths]
    outputs = make_model_outputs(3) | {"logits": [3, 2, 1]}
    context = ContextSelector(method=TopK()).select("q", list("abc"), metadata=metadata, **outputs)
    assert [passage.source for passage in context.passages] == [
        "search/README.md",
        "billing/README.md",
        "intro.md",
    ]


def test_a_hosted_scorer_and_embedder_get_no_metadata():
    class RecordingEmbedder(OverlapModels):
        def embed_documents(self, texts):
            embedded_texts.extend(texts)
            return super().embed_documents(texts)

    embedded_texts, scorer, texts = [], FakeRemoteScorer().calibrate(), [NOTICE, DIVIDEND]
    private = {
        "auth_header": "Bearer abc123",
        "owner_email": "kim@example.com",
        "birth": "1980-02-03",
    }
    keywords = {"metadata": [private | {"title": "Leases", "source": "a.md"}, {}]}
    query = "Where do I send the email by 5?"
    context = ContextSelector(scorer=scorer, top_n=2).select(query, texts, **keywords)
    assert scorer.calls == [(query, texts)]
    assert {passage.heading for passage in context.passages} == {"Leases", None}
    selector = ContextSelector(scorer=None, embedder=RecordingEmbedder(), method=TopK())
    selector.select(query, texts, **keywords)
    assert embedded_texts == texts
