import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import permutation_test

from calibration import auroc
from harbour import PASSAGES, QUESTION
from overlap_models import create_selector
from pondera import JKO, ContextSelector, ModelError, clear_caches
from pondera.evaluation import (
    Case,
    Corpus,
    evaluate,
    evaluate_follow_ups,
    evaluate_parts,
    info_nce,
    load_cases,
    standard_methods,
    stress,
    train_metric,
    tune,
)
from pondera.evaluation.metrics import compute_metrics
from pondera.evaluation.verdict import compute_p_value, compute_verdict
from pools import make_model_outputs, make_random_texts


@pytest.fixture
def directory(tmp_path, output_store):
    corpus = "\n".join(
        json.dumps({"_id": index, "text": text}) for index, text in enumerate(PASSAGES)
    )
    (tmp_path / "corpus.jsonl.gz").write_bytes(gzip.compress(corpus.encode()))
    (tmp_path / "queries.jsonl").write_text(json.dumps({"_id": "q", "text": "Are dogs allowed?"}))
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels/test.tsv").write_text("Labels\n\nquery-id\tcorpus-id\tscore\nq\t9\t1\n")
    return tmp_path


def load_with_stubs(path):
    return load_cases(path, selector=create_selector())


def make_synthetic_cases(count):
    """Gold is marked by one dimension of the embeddings, and by the worst logit."""
    cases = []
    for seed in range(count):
        values = make_model_outputs(12, seed)
        gold = int(values["logits"].argmin())
        values["embeddings"][gold, 0] += 6
        values["query_embedding"][0] += 3
        ids, texts = [str(index) for index in range(12)], make_random_texts(12, seed)
        cases.append(Case(query=f"q{seed}", texts=texts, ids=ids, labels={str(gold): 1}, **values))
    return cases


@pytest.mark.parametrize("retriever", ["bm25", "hybrid"])
@pytest.mark.models
def test_second_run_on_a_beir_directory_uses_the_stored_outputs(directory, retriever, monkeypatch):
    first = evaluate(load_cases(directory, retriever=retriever, pool_size=5), top_n=1)
    assert first.mean("first stage", "complete") == first.mean("default", "complete") == 1
    clear_caches()
    monkeypatch.setattr("onnxruntime.InferenceSession.run", lambda *_, **__: pytest.fail("ran"))
    second = evaluate(load_cases(directory, retriever=retriever, pool_size=5), top_n=1)
    assert second.rankings == first.rankings


@pytest.mark.parametrize(
    "text",
    [
        "q\td\t2\nq\te\t0",
        "Labels\r\n\r\nScore;Note;Corpus ID;Query ID\r\n2,0;x;d;q\r\n;;;\r\n",
        "topic,document,grade\nq,d,2\n",
        "q 0 d 2\nq  0 e 0\n",
        "q\tQ0\td\t2\n",
        "query-id\tcorpus-id\tscore\nq\t0\td\t2\n",
        "query-id\tcorpus-id\tscore\nq 0 d 2\n",
        "query-id iteration corpus-id score\nq 0 d 2\n",
    ],
)
def test_qrels_formats(text, directory):
    write_beir(directory, {"d": "Dogs.", "e": "Eels."}, {"q": "Dogs?"}, "")
    (directory / "qrels/test.tsv").write_bytes(text.encode("utf-8-sig"))
    assert [case.labels for case in load_with_stubs(directory)] == [{"d": 2}]


def test_invalid_data_error_names_the_location(directory):
    with pytest.raises(FileNotFoundError, match=r"splits are: \['test'\]"):
        load_cases(directory, split="dev")
    (directory / "x.jsonl").write_text(
        json.dumps({"query": QUESTION, "passages": ["a"], "relevant": [1]})
    )
    with pytest.raises(ValueError, match="line 1: '1' names none"):
        load_cases(directory / "x.jsonl")


def test_qrels_row_wider_than_header_is_refused(directory):
    (directory / "qrels/test.tsv").write_text("query-id,corpus-id,score\nq,7,1,2\n")
    with pytest.raises(ValueError, match=r"line 2.*name every one"):
        load_cases(directory)


def test_missing_split_is_not_replaced_by_its_prefix(directory):
    with pytest.raises(FileNotFoundError, match=r"no qrels/test-v2\.tsv"):
        load_cases(directory, split="test-v2")


def load_record(directory, **record):
    record = {"query": "Are dogs allowed?", "passages": [PASSAGES[9], "Rye.", "Wool."]} | record
    (directory / "x.jsonl").write_text(json.dumps(record))
    return load_with_stubs(directory / "x.jsonl")


def test_integer_flags_are_not_read_as_indices(directory):
    for flags in ([0, 1, 0], [2, 0, 1]):
        with pytest.raises(ValueError, match="could be a flag or a grade"):
            load_record(directory, relevant=flags)
    assert load_record(directory, relevant=[False, True, False])[0].labels == {"1": 1}
    assert load_record(directory, relevant=[0, 1])[0].labels == {"0": 1, "1": 1}
    with pytest.raises(ValueError, match="format_version is 4"):
        load_record(directory, relevant=[0], format_version=4)


@pytest.mark.parametrize("relevant", [[0], [2], [0, 2], ["Dogs may."]])
def test_either_copy_of_a_relevant_text_counts_once(directory, relevant):
    cases = load_record(directory, passages=["Dogs may.", "Rye.", "Dogs may."], relevant=relevant)
    for ranking in ([0, 1], [2, 1], [0, 2]):
        values = compute_metrics(cases, [ranking], 2, len)
        assert values["recall"] == values["ndcg"] == values["complete"] == 1


def write_beir(directory, texts, queries, labels):
    for name, records in (("corpus", texts), ("queries", queries)):
        lines = [json.dumps({"_id": key, "text": text}) for key, text in records.items()]
        (directory / f"{name}.jsonl").write_text("\n".join(lines))
    (directory / "qrels/test.tsv").write_text(labels)
    return directory


@pytest.mark.models
def test_query_is_excluded_from_its_pool_and_a_copy_of_the_gold_counts(directory):
    texts = {"q": "Dogs: are dogs allowed?", "copy": PASSAGES[9], "gold": PASSAGES[9], "x": "Rye."}
    queries = {"q": "Are dogs allowed?", "none": "Is there a casino?"}
    cases = load_cases(
        write_beir(directory, texts, queries, "q,gold,1\nnone,x,0"), retriever="bm25"
    )
    assert cases[0].ids == ["gold", "gold", "x"]
    report = evaluate(cases, top_n=1)
    assert (report.mean("first stage", "recall"), report.unanswerable) == (1, 1)
    assert list(report.values)[:2] == ["default", "cross-encoder"]


@pytest.mark.models
def test_follow_ups_find_evidence_outside_the_pool(directory):
    texts = {"ferry": PASSAGES[0], "yard": "Aldous Yard has launched hulls since 1887."}
    texts |= {f"x{n}": f"A company sells {n} hats." for n in range(60)}
    write_beir(directory, texts, {"q": QUESTION}, "q,ferry,1\nq,yard,1")
    report = evaluate_follow_ups(Corpus(directory, retriever="bm25", pool_size=3), top_n=2)
    assert {name: report.mean(name, "complete") for name in report.values} == {
        "follow-ups": 1,
        "pool as large": 0,
        "default": 0,
        "cross-encoder": 0,
    }


@pytest.mark.models
def test_two_questions_in_one_are_both_answered(directory):
    queries = {"a": "Who built the night ferry?", "b": "Are dogs allowed?"}
    write_beir(directory, dict(enumerate(PASSAGES)), queries, "a,0,1\nb,9,1")
    report = evaluate_parts(Corpus(directory), top_n=2)
    assert report.cases[0].query == "Who built the night ferry? Are dogs allowed?"
    assert (report.mean("default", "both"), report.mean("cross-encoder", "both")) == (1, 0)


def make_verdict(wins, losses, ties):
    subject_scores = np.repeat([1.0, 0.0, 1.0], [wins, losses, ties])
    rival_scores = np.repeat([0.0, 1.0, 1.0], [wins, losses, ties])
    return compute_verdict(subject_scores, rival_scores, measure="Found", subject="A", rival="B")


def test_verdicts_agree_with_the_sign_test():
    """Seven wins and no losses have p = 1/64, and six have p = 1/32."""
    assert str(make_verdict(7, 0, 3)) == (
        "Better: A beats B. Found: 100% for A and 30% for B. "
        "Of 10 questions, A is ahead on 7 and behind on 0."
    )
    outcomes = [
        make_verdict(*item).outcome for item in [(0, 7, 4), (6, 0, 0), (0, 0, 9), (3, 3, 300)]
    ]
    assert outcomes == ["worse", "too few", "too few", "level"]


@pytest.mark.parametrize("seed", range(5))
def test_p_value_matches_scipy_permutation_test(seed):
    differences = np.random.default_rng(seed).choice([1, 1, 0.5, 1 / 3, 0, -0.25, -1], 11)
    differences[0] = 1
    exact = permutation_test((differences,), np.sum, permutation_type="samples")
    assert compute_p_value(differences) == pytest.approx(exact.pvalue)


def test_too_few_verdict_gives_the_required_sample_size():
    assert make_verdict(1, 2, 9).grounds.endswith(
        "About 260 questions in all would be enough to tell: label about 248 more."
    )


def test_verdict_uses_ndcg_when_relevant_passages_exceed_top_n():
    """Recall is 5% at best here, so by recall any two contexts would be within 5 points."""
    ids = [str(index) for index in range(12)]
    labels = dict.fromkeys([*ids[5:], *(f"elsewhere {n}" for n in range(150))], 1)
    values = make_model_outputs(12, 0) | {"logits": np.arange(12.0)}
    cases = [Case(query="q", texts=make_random_texts(12, 0), ids=ids, labels=labels, **values)] * 8
    report = evaluate(cases, methods={"first stage": standard_methods()["first stage"]})
    assert (report.verdict.outcome, report.verdict.ours, report.verdict.theirs) == ("worse", 0, 1)


@pytest.mark.models
def test_selector_is_evaluated_with_its_own_models(directory):
    """The precomputed logits rank the answer last, which the deployed scorer does not."""
    (directory / "pools").mkdir()
    logits = np.where(np.arange(len(PASSAGES)) == 9, -11.0, 8.0)
    pool = {"candidates": [np.arange(len(PASSAGES))], "logits": [logits]}
    np.savez(directory / "pools/test.npz", query_ids=["q"], queries=["Are dogs allowed?"], **pool)
    for selector in (ContextSelector(), ContextSelector(top_n=2)):
        report = evaluate(load_cases(directory, selector=selector))
        deployed = selector.select("Are dogs allowed?", PASSAGES).passages
        assert set(report.contexts["default"][0].indices) == {item.index for item in deployed}
        assert len(report.contexts["cross-encoder"][0].indices) == (selector.top_n or 5)
        assert (report.verdict.ours, report.verdict.theirs) == (1, 0)


def test_history_is_read_from_beir_and_jsonl(directory):
    history = [{"role": "user", "content": "Are cats allowed?"}]
    turn = {"_id": "q", "text": "And dogs?", "metadata": {"history": history}}
    (directory / "queries.jsonl").write_text(json.dumps(turn))
    for (case,) in (
        load_with_stubs(directory),
        load_record(directory, history=history, relevant=[0]),
    ):
        assert list(case.history) == history


@pytest.mark.parametrize("version", [1, 2])
def test_label_files_of_earlier_releases_open(version, output_store):
    (case,) = load_with_stubs(Path(__file__).parents[1] / f"stored/labels-{version}.jsonl")
    assert case.labels == {"1": 1}
    assert case.metadata[1] == {"source": "harbour.md"}
    assert (case.contexts is None) == (version == 1)


def test_file_with_only_partly_marked_questions_is_refused(directory):
    with pytest.raises(ValueError, match="not fully marked"):
        load_record(directory, relevant=[0], format_version=3, partial=True)


def test_suggested_sample_size_is_sufficient():
    factor = make_verdict(6, 2, 22).needed // 30 + 1
    assert factor <= 6
    assert make_verdict(6 * factor, 2 * factor, 22 * factor).outcome == "better"


@pytest.mark.models
def test_settings_tuned_with_a_scorer_object_require_that_scorer(monkeypatch):
    class ConstantScorer:
        scale = "logit"

        def score(self, query, texts):
            return [0.0] * len(texts)

    monkeypatch.setattr("pondera.evaluation.learning.tuning._OFF_TOPIC_QUERIES", 0)
    tuned = tune(make_synthetic_cases(8), selector=ContextSelector(scorer=ConstantScorer()))
    assert not tuned.is_recommended
    with pytest.raises(ModelError, match="a ConstantScorer object: pass it as scorer="):
        ContextSelector(settings=tuned.settings).select(QUESTION, PASSAGES)
    assert (
        ContextSelector(settings=tuned.settings, scorer=ConstantScorer())
        .select("a", ["a"])
        .passages
    )


def test_metrics_against_hand_computed_values():
    aspects = [frozenset("a"), frozenset("z")]
    labels, vectors = {"a": 2, "z": 1}, np.array([[1.0, 0], [1, 0.01]])
    case = Case(
        query="q", texts=["aa", "b"], ids="ab", labels=labels, aspects=aspects, embeddings=vectors
    )
    values = {name: item[0] for name, item in compute_metrics([case], [[1, 0]], 2, len).items()}
    ndcg = (2 / np.log2(3)) / (2 + 1 / np.log2(3))
    halves = dict.fromkeys(["mrr", "recall", "aspects"], 0.5)
    assert values == pytest.approx(
        halves | {"ndcg": ndcg, "complete": 0, "repeats": 1, "tokens": 3}
    )
    assert auroc(np.array([1.0, 3.0]), np.array([1.0, 2.0])) == 0.625


@pytest.mark.models
def test_tuning_improves_ndcg_on_held_out_cases(monkeypatch):
    monkeypatch.setattr("pondera.evaluation.learning.tuning._OFF_TOPIC_QUERIES", 0)
    (report,) = tune(make_synthetic_cases(40)).reports
    assert len(report.cases) == 10
    assert report.mean("tuned", "ndcg") > report.mean("default", "ndcg") + 0.1


def test_a_trained_metric_lowers_the_loss_on_new_queries():
    cases = make_synthetic_cases(90)
    start, trained = (train_metric(cases[:60], rank=8, epochs=epochs) for epochs in (0, 20))
    assert info_nce(cases[60:], trained) < info_nce(cases[60:], start)


def test_only_the_exact_movement_is_zero_for_equal_weights():
    pool = make_synthetic_cases(1)[0].pool
    weights = JKO().flow(pool).weights
    assert stress.movement(weights, weights, pool.embeddings) == pytest.approx(0, abs=1e-12)
    assert stress.movement(weights, weights, pool.embeddings, blur=0.2) > 1e-3
