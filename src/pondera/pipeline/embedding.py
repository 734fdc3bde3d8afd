"""The embedding stage: reuse a vector store's vectors where possible, and compute the rest."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import batched

import numpy as np

from pondera.core.question import QuestionState
from pondera.models.protocols import Role
from pondera.pipeline.runner import Runner
from pondera.pipeline.state import QueryState, QuestionTask
from pondera.support.arrays import Floats, Ints, normalize_l2
from pondera.support.checks import validate_array

LONG_TEXT_LENGTH = 2_000  # characters; a longer text may exceed a model's window
_MIN_SAME_MODEL_COSINE = 0.95  # between one model's vectors of one text, even in int8
_STORE_COSINE_TOLERANCE = 0.01  # between a store's reported cosine and the computed one
# A vector from another model is near no passage, and rank fusion also yields scores below this.
_MIN_INFORMATIVE_STORE_COSINE = 0.1


def embed_candidates(requested_indices: Mapping[QuestionTask, Ints], runner: Runner) -> None:
    """Record the cosine of each listed candidate, with one embedder call for each role."""
    missing_indices = {
        task: missing
        for task, indices in requested_indices.items()
        if (missing := indices[np.isnan(task.question.cosines[indices])].tolist())
    }
    for state in dict.fromkeys(task.state for task in missing_indices):
        if not state.candidates.window_vectors:
            _adopt_stored_vectors(state, runner)

    passages = dict.fromkeys(
        (state, index)
        for (state, _), indices in missing_indices.items()
        for index in indices
        if index not in state.candidates.window_vectors
    )
    inputs = [(state, _get_embedder_text(state, index)) for state, index in passages]
    for (state, index), windows in zip(
        passages, embed_texts(inputs, "passage", runner), strict=True
    ):
        state.candidates.record_vectors({index: windows})

    _embed_questions(list(missing_indices), runner)
    for task in missing_indices:
        task.question.update_cosines()


def embed_texts(
    inputs: Sequence[tuple[QueryState, str]], role: Role, runner: Runner
) -> list[Floats]:
    """Each text's window vectors from its state's embedder, with one call for each embedder."""
    positions_by_embedder = defaultdict(list)
    for position, (state, _) in enumerate(inputs):
        positions_by_embedder[id(state.models.embedder)].append(position)
    vectors: dict[int, Floats] = {}
    for positions in positions_by_embedder.values():
        for chunk in batched(positions, runner.chunk_size, strict=False):
            models, computed = inputs[chunk[0]][0].models, set[str]()
            texts = [inputs[position][1] for position in chunk]
            vectors.update(zip(chunk, runner.embed(models, texts, role, computed), strict=True))
            for state, text in {inputs[position] for position in chunk}:
                state.passes["embedder"] += text in computed
    return [vectors[position] for position in range(len(inputs))]


def match_embedder(state: QueryState, vectors: Mapping[int, Floats], runner: Runner) -> bool:
    """Whether these candidates' vectors are the embedder's, judged by the shortest text."""
    if len({windows.shape for windows in vectors.values()}) != 1:
        return False
    sample_index = min(vectors, key=lambda index: len(_get_embedder_text(state, index)))
    (windows,) = embed_texts([(state, _get_embedder_text(state, sample_index))], "passage", runner)
    return is_same_vector(windows[0], vectors[sample_index][0])


def is_same_vector(first: Floats, second: Floats) -> bool:
    """Whether two unit vectors are one model's embedding of one text."""
    return first.shape == second.shape and bool(first @ second >= _MIN_SAME_MODEL_COSINE)


def _get_embedder_text(state: QueryState, index: int) -> str:
    record = state.candidates.records[index]
    return record.get_embedder_text(is_local=state.models.has_local_embedder)


def _embed_questions(tasks: Sequence[QuestionTask], runner: Runner) -> None:
    for _, question in tasks:
        if question.question_vector is None:
            _adopt_stored_question_vector(question)
    tasks = [task for task in tasks if task.question.question_vector is None]
    inputs = [(state, question.embedded_text) for state, question in tasks]
    for (state, question), windows in zip(tasks, embed_texts(inputs, "query", runner), strict=True):
        if state.request.embeddings is None:
            state.models.check_dimensions([windows, *state.candidates.window_vectors.values()])
        question.record_question_vector(windows[0])


def _adopt_stored_vectors(state: QueryState, runner: Runner) -> None:
    """Use a store's vectors if a sample shows that they are the embedder's."""
    candidates = state.candidates
    # A store's vector of a long text from a local model covers only the text's first window.
    max_length = LONG_TEXT_LENGTH if state.models.has_local_embedder else np.inf
    stored_vectors = {
        index: normalize_l2(validate_array("stored_embeddings", record.stored_vector, 1))[None]
        for index, record in enumerate(candidates.records)
        if record.stored_vector is not None
        and len(_get_embedder_text(state, index)) <= max_length
        and candidates.usable[index]
    }
    if match_embedder(state, stored_vectors, runner):
        candidates.record_vectors(stored_vectors)


def _adopt_stored_question_vector(question: QuestionState) -> None:
    """Use a store's query vector if it reproduces the store's cosines with our passage vectors."""
    request, vectors = question.candidates.request, question.candidates.window_vectors
    if request.stored_query is None or not vectors or question.embedded_text != request.query:
        return
    stored_vector, stored_cosines = request.stored_query
    vector = normalize_l2(validate_array("stored_query", stored_vector, 1))
    if any(windows.shape[1] != len(vector) for windows in vectors.values()):
        return
    cosine_by_index = dict(enumerate(stored_cosines))
    reported = np.array([cosine_by_index.get(index) or 0.0 for index in vectors])
    computed = np.array([windows[0] @ vector for windows in vectors.values()])
    if (
        reported.max() > _MIN_INFORMATIVE_STORE_COSINE
        and np.abs(computed - reported).max() <= _STORE_COSINE_TOLERANCE
    ):
        question.record_question_vector(vector)
