"""Resuming an interrupted comparison."""

import os
import subprocess
import sys
from dataclasses import fields, replace

import numpy as np
import pytest

from overlap_models import create_selector
from pondera import JKO, GroundMetric, LinkedInfoMax, ModelError, Settings
from pondera.evaluation import compare

pytestmark = pytest.mark.usefixtures("output_store")

QUESTIONS = ["When does the ferry leave?", "When does the cafe open?"]
TEXTS = ["The ferry will leave at noon.", "The cafe will open at nine.", "Dogs are welcome."]


class RecordingJudge:
    def __init__(self, failing_question=None):
        self.questions, self._failing_question = set(), failing_question

    def __call__(self, prompt):
        (question,) = (question for question in QUESTIONS if question in prompt)
        if question == self._failing_question:
            raise ConnectionError("no network")
        self.questions.add(question)
        return "A"


def run_comparison(selector, judge, resume=True):
    """Return the questions that were judged. The reranker returns more passages than pondera."""
    options = {"selector": replace(selector, top_n=1), "top_n": 3, "resume": resume}
    comparison = compare(QUESTIONS, retriever=lambda _: TEXTS, judge=judge, **options)
    assert [outcome.votes for outcome in comparison.outcomes] == [(1, 0)] * 2
    return sorted(judge.questions, key=QUESTIONS.index)


def run_until_failure(selector):
    with pytest.raises(ModelError, match="no network"):
        run_comparison(selector, RecordingJudge(QUESTIONS[1]))


def test_interrupted_run_resumes_and_finished_run_starts_again(tmp_path):
    run_until_failure(create_selector())
    (checkpoint,) = tmp_path.glob("comparisons/*")
    checkpoint.write_text(checkpoint.read_text() + '\n["truncated li')
    assert run_comparison(create_selector(), RecordingJudge()) == QUESTIONS[1:]
    assert run_comparison(create_selector(), RecordingJudge()) == QUESTIONS


def test_run_with_external_code_does_not_resume_by_default():
    run_until_failure(create_selector())
    assert run_comparison(create_selector(), RecordingJudge(), resume=None) == QUESTIONS


def perturb_first_number(value):
    """Return `value` with its first float changed, or None if it contains none."""
    if isinstance(value, float):
        return value * 0.99 if value else 0.01
    for key, item in value.items() if isinstance(value, dict) else ():
        if (changed := perturb_first_number(item)) is not None:
            return value | {key: changed}
    return None


def perturb_each_field(instance):
    for field in fields(instance):
        if (changed := perturb_first_number(getattr(instance, field.name))) is not None:
            yield replace(instance, **{field.name: changed})


@pytest.mark.parametrize("kind", ["option", "method", "calibration", "metric"])
def test_checkpoint_is_not_reused_after_any_number_changes(kind):
    base = create_selector()
    if kind == "option":
        variants = list(perturb_each_field(base))
    elif kind == "method":
        variants = [replace(base, method=method) for method in perturb_each_field(LinkedInfoMax())]
        base.method = LinkedInfoMax()
    elif kind == "calibration":
        calibrations = perturb_each_field(Settings().calibration)
        variants = [replace(base, settings=Settings(calibration=value)) for value in calibrations]
        base.settings = Settings()
    else:
        variants = [replace(base, method=JKO(metric=GroundMetric(np.ones((2, 128)))))]
        base.method = JKO(metric=GroundMetric(np.eye(2, 128)))
    assert variants
    run_until_failure(base)
    for variant in variants:
        assert run_comparison(variant, RecordingJudge()) == QUESTIONS
    assert run_comparison(base, RecordingJudge()) == QUESTIONS[1:]


SCRIPT = f"""
import sys
from pathlib import Path
import pondera.evaluation.data.store as store
from pondera.evaluation import compare

def interrupt_after_first(items, description):
    yield items[0]
    raise SystemExit

store.get_cache_directory = lambda: Path(sys.argv[1])
compare({QUESTIONS}, retriever=lambda _: {TEXTS}, progress=interrupt_after_first)
"""


@pytest.mark.models
def test_default_run_resumes_under_another_hash_seed(tmp_path):
    contents = []
    for seed in ("1", "3"):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], env=environment, check=True)
        (checkpoint,) = tmp_path.glob("comparisons/*")
        contents.append(checkpoint.read_text())
    # Outcomes include timings, so a recomputed one would differ.
    assert contents[0] == contents[1]
