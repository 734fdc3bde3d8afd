"""The scoring stage: build the scorer's inputs, call it, and record the logits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import batched, groupby
from typing import NamedTuple

import numpy as np

from pondera.core.question import QuestionState
from pondera.core.scales import Scales
from pondera.models.loading import is_local
from pondera.models.protocols import ScoringRequest
from pondera.models.registry import Models
from pondera.pipeline.embedding import LONG_TEXT_LENGTH, embed_candidates
from pondera.pipeline.runner import Runner
from pondera.pipeline.state import QuestionTask
from pondera.support.arrays import Floats, Ints


class _ScorerInput(NamedTuple):
    """One distinct text of one question, and the candidates that have it."""

    task: QuestionTask
    text: str
    indices: list[int]


def score_candidates(shortlists: Mapping[QuestionTask, Ints], runner: Runner) -> None:
    """Record a logit for each listed candidate that has none, with one call for each scorer."""
    inputs_by_scorer = defaultdict[int, list[_ScorerInput]](list)
    long_candidates = {}
    for task, shortlist in shortlists.items():
        question, models = task.question, task.state.models
        unscored = shortlist[np.isnan(question.logits[shortlist])]
        if question.by_scorer and len(unscored):
            texts = _build_scorer_texts(question, models)
            inputs_by_scorer[id(models.scorer)] += _group_by_text(task, texts, unscored.tolist())
            if models.has_local_embedder and not models.exact:
                is_long = [len(texts[index]) > LONG_TEXT_LENGTH for index in unscored]
                long_candidates[task] = unscored[is_long]
    # The embedder indicates which windows of a long passage are worth scoring.
    embed_candidates(long_candidates, runner)
    for inputs in inputs_by_scorer.values():
        models = inputs[0].task.state.models
        if is_pointwise_scorer(models, runner):
            for chunk in batched(inputs, runner.chunk_size, strict=False):
                _call_scorer(chunk, runner)
        else:
            _call_listwise_scorer(inputs, runner)


def prefilter_candidates(prefilters: Mapping[QuestionTask, Models], runner: Runner) -> None:
    """Record each task's prefilter logit for every eligible candidate that has none."""
    inputs_by_prefilter = defaultdict[int, list[_ScorerInput]](list)
    for task, prefilter in prefilters.items():
        question = task.question
        indices = np.flatnonzero(question.eligible & np.isnan(question.prefilter_logits)).tolist()
        texts = _build_scorer_texts(question, prefilter)
        inputs_by_prefilter[id(prefilter.scorer)] += _group_by_text(task, texts, indices)
    for inputs in filter(None, inputs_by_prefilter.values()):
        prefilter = prefilters[inputs[0].task]
        scales = runner.load(prefilter.scales) if prefilter.scaled else Scales()
        scores = runner.score(prefilter, _build_requests(inputs), stage="prefiltering")
        logits = scales.logit(np.array([score.logit for score in scores]))
        for ((state, question), _, indices), logit in zip(inputs, logits, strict=True):
            question.record_prefilter_logits(indices, logit)
            state.passes["prefilter"] += 1


def is_pointwise_scorer(models: Models, runner: Runner) -> bool:
    """Whether a logit is independent of the other texts in its call. If not, it may be billed."""
    if models.is_loaded("scorer"):
        return models.is_pointwise
    return runner.load(lambda: models.is_pointwise)


def _group_by_text(
    task: QuestionTask, texts: Sequence[str], indices: list[int]
) -> list[_ScorerInput]:
    indices_by_text = defaultdict(list)
    for index in indices:
        indices_by_text[texts[index]].append(index)
    return [_ScorerInput(task, text, equal) for text, equal in indices_by_text.items()]


def _call_listwise_scorer(inputs: Sequence[_ScorerInput], runner: Runner) -> None:
    """A listwise scorer's scores are comparable only within one request.

    A question that already has logits therefore resends its best text, and its new logits are
    shifted by the change in that text's logit.
    """
    for task, group in groupby(inputs, key=lambda scorer_input: scorer_input.task):
        question, task_inputs = task.question, list(group)
        if np.isnan(question.logits).all():
            _call_scorer(task_inputs, runner)
            continue
        best_index = int(np.nanargmax(question.logits))
        previous_logit = question.logits[best_index]
        indices = [best_index, *(index for item in task_inputs for index in item.indices)]
        _call_scorer(
            _group_by_text(task, _build_scorer_texts(question, task.state.models), indices), runner
        )
        question.shift_logits(indices, previous_logit - question.logits[best_index])


def _call_scorer(inputs: Sequence[_ScorerInput], runner: Runner) -> None:
    scores = runner.score(inputs[0].task.state.models, _build_requests(inputs))
    for ((state, question), _, indices), score in zip(inputs, scores, strict=True):
        question.record_logits(indices, score.logit, split=score.split)
        state.passes["scorer"] += 1


def _build_requests(inputs: Sequence[_ScorerInput]) -> list[ScoringRequest]:
    requests = []
    for (_, question), group in groupby(inputs, key=lambda scorer_input: scorer_input.task):
        task_inputs = list(group)
        window_cosines = [_get_window_cosines(question, item.indices[0]) for item in task_inputs]
        texts = [item.text for item in task_inputs]
        requests.append(ScoringRequest(question.text, texts, window_cosines))
    return requests


def _build_scorer_texts(question: QuestionState, models: Models) -> list[str]:
    """Each candidate's text. For a local model, the metadata that the question mentions too."""
    candidates, runs_locally = question.candidates, is_local(models.scorer, "scorer")
    texts = [record.get_scorer_text(is_local=runs_locally) for record in candidates.records]
    if not runs_locally or candidates.records[0].scored_text is not None:
        return texts
    prefixes = question.label_prefixes
    return [prefix + text for prefix, text in zip(prefixes, texts, strict=True)]


def _get_window_cosines(question: QuestionState, index: int) -> Floats | None:
    """The cosine of each window of a long passage to the question, if it has been embedded."""
    windows = question.candidates.window_vectors.get(index)
    is_long = len(question.candidates.titled_texts[index]) > LONG_TEXT_LENGTH
    if windows is None or question.question_vector is None or len(windows) == 1 or not is_long:
        return None
    return np.asarray(windows @ question.question_vector)
