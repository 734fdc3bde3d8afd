"""When to search again and for what. Queries are built from words, with no language model."""

from typing import NamedTuple

from pondera.core.history import RECENT_USER_MESSAGE_COUNT
from pondera.core.question import QuestionState, SearchPurpose
from pondera.core.selection import Selection
from pondera.pipeline.passages import compute_selection_confidence
from pondera.pipeline.state import QueryState
from pondera.text.bridge_entities import extract_bridge_entities
from pondera.text.headings import get_entry_name, get_heading_level, may_be_title
from pondera.text.search_queries import build_search_query, may_contain_filter, split_search_terms

_MIN_SUB_QUESTION_CONFIDENCE = 0.7  # below this, a sub-question gets its own search
_LEADING_PASSAGE_COUNT = 3  # these show whether the evidence continues within one document
_MIN_USEFUL_GAIN = 0.1  # a passage with a lower gain only fills a slot
_NEAR_DUPLICATE_OVERLAP = 0.8  # of a passage's terms; such a passage adds no evidence
_NARROW_QUERY_NAMES = 2  # names in the first query from the first passage
_BROAD_QUERY_NAMES = 10  # names in the second query from the first passage
_SECOND_HOP_NAMES = 6  # names in the query from the second passage
_SUBJECT_WORD_COUNT = 4  # a passage's first words, which say what it is about
_SUBJECT_SEARCH_LENGTH = 200  # characters

_FILTER_NOTICE = (
    "No follow-up search was made, because the query or its history may hold a store's filter."
)


class FollowUpQuery(NamedTuple):
    """A search to make, and the question that it is for.

    Attributes:
        text: the argument of the search function.
        public_text: the same without anything from the history, for `Context.searches`.
    """

    question: QuestionState
    text: str
    public_text: str
    purpose: SearchPurpose


def generate_history_query(state: QueryState) -> FollowUpQuery | None:
    """The turn after its history, if the turn depends on that."""
    if not (state.uses_history and state.request.follow_ups) or _refuse_filter(state):
        return None
    question = state.main_question
    query = _build_query(state, question, question.embedded_text, "history")
    return query._replace(public_text=question.text) if query.text else None


def generate_follow_up_queries(state: QueryState) -> list[FollowUpQuery]:
    """The searches worth making now, within the number that the caller allows."""
    remaining_count = state.request.follow_ups - len(state.searches)
    if remaining_count <= 0 or any(search.error for search in state.searches):
        return []
    known_texts = {"", *(search.query for search in state.searches)}
    known_texts.add(build_search_query(state.request.query, _list_turn_texts(state)))
    queries = _generate_sub_question_queries(state, known_texts)
    queries = queries or _generate_bridge_queries(state, known_texts)
    return [] if not queries or _refuse_filter(state) else queries[:remaining_count]


def _list_turn_texts(state: QueryState) -> list[str]:
    return [state.request.query, *(state.request.sub_questions or ())]


def _list_user_texts(state: QueryState) -> list[str]:
    """What the user typed that generated queries are built from."""
    messages = state.request.history.user_messages[-RECENT_USER_MESSAGE_COUNT:]
    return [*messages * state.uses_history, *_list_turn_texts(state)]


def _refuse_filter(state: QueryState) -> bool:
    """Rewording a filter such as `tenant:acme` would lose it, so then no search is made."""
    has_filter = any(map(may_contain_filter, _list_user_texts(state)))
    if has_filter and _FILTER_NOTICE not in state.notices:
        state.notices.append(_FILTER_NOTICE)
    return has_filter


def _build_query(
    state: QueryState, question: QuestionState, text: str, purpose: SearchPurpose
) -> FollowUpQuery:
    return FollowUpQuery(
        question,
        build_search_query(text, _list_user_texts(state)),
        build_search_query(text, _list_turn_texts(state)),
        purpose,
    )


def _list_new_queries(queries: list[FollowUpQuery], known_texts: set[str]) -> list[FollowUpQuery]:
    query_by_text = {query.public_text: query for query in queries}
    return [query for text, query in query_by_text.items() if text not in known_texts]


def _generate_sub_question_queries(state: QueryState, known_texts: set[str]) -> list[FollowUpQuery]:
    """One for each sub-question with a low confidence, the lowest first."""
    queries = [
        _build_query(state, question, question.text, "sub-question")
        for question in state.sub_questions
    ]
    confidences = {
        query: compute_selection_confidence(state, query.question, state.selections[query.question])
        for query in _list_new_queries(queries, known_texts)
    }
    queries = [query for query in confidences if confidences[query] < _MIN_SUB_QUESTION_CONFIDENCE]
    return sorted(queries, key=confidences.__getitem__)


def _generate_bridge_queries(state: QueryState, known_texts: set[str]) -> list[FollowUpQuery]:
    """Queries for names in each question's first passage or, once those are made, its second."""
    for rank in (0, 1):
        queries = [
            _build_query(state, question, " ".join(words), "bridge entity")
            for question in state.sub_questions or [state.main_question]
            for words in _list_bridge_words(question, state.selections[question], rank)
        ]
        new_queries = _list_new_queries(queries, known_texts)
        # A chain is followed from its second passage only if the first had a name to follow.
        if new_queries or not queries:
            break
    return new_queries


def _list_bridge_words(question: QuestionState, selection: Selection, rank: int) -> list[list[str]]:
    """For each query from one passage: names that it has, and the question's words it lacks."""
    if rank >= len(selection.indices) or _continues_in_document(question, selection, rank):
        return []
    text = question.candidates.titled_texts[selection.indices[rank]]
    names, missing_words, is_first_hop = extract_bridge_entities(
        question.text, _remove_trailing_heading(text), question.term_statistics.passage_terms
    )
    if not (names and missing_words and (is_first_hop or rank)):
        return []
    if rank:
        return [names[:_SECOND_HOP_NAMES] + missing_words]
    subject = split_search_terms(text[:_SUBJECT_SEARCH_LENGTH])[:_SUBJECT_WORD_COUNT]
    return [
        names[:_NARROW_QUERY_NAMES] + missing_words,
        subject + names[:_BROAD_QUERY_NAMES] + missing_words,
    ]


def _continues_in_document(question: QuestionState, selection: Selection, rank: int) -> bool:
    """Whether another useful passage is from the same document, and not from another entry."""
    candidates, index = question.candidates, selection.indices[rank]
    name = get_entry_name(candidates.titled_texts[index])
    leading = zip(selection.indices[:_LEADING_PASSAGE_COUNT], selection.gains, strict=False)
    overlap = question.term_statistics.get_term_overlap(index)
    return any(
        other != index
        and overlap[other] < _NEAR_DUPLICATE_OVERLAP
        and gain >= _MIN_USEFUL_GAIN
        and candidates.document_ids[other] == candidates.document_ids[index]
        and not (name and get_entry_name(candidates.titled_texts[other]) not in (None, name))
        for other, gain in leading
    )


def _remove_trailing_heading(text: str) -> str:
    """A splitter often leaves the next section's heading at the end of a chunk."""
    lines = text.rstrip().split("\n")
    while len(lines) > 1 and (
        not lines[-1].strip() or get_heading_level(lines[-1]) or may_be_title(lines[-1])
    ):
        lines.pop()
    return "\n".join(lines) if len(lines) > 1 or not may_be_title(lines[0]) else text
