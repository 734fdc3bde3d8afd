"""Every file in this directory was written by a release. Add files, and never change one."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from pydantic import BaseModel

from langchain_pondera import PonderaCompressor
from llama_index_pondera import PonderaPostprocessor
from pondera import JKO, GroundMetric, InfoMax, LinkedInfoMax, PromptStyle, Settings

DIRECTORY = Path(__file__).parent
ADAPTERS = [PonderaCompressor, PonderaPostprocessor]
LOADERS = {
    "compressor": PonderaCompressor.model_validate_json,
    "postprocessor": PonderaPostprocessor.from_json,
}


def read_json(name):
    return json.loads((DIRECTORY / name).read_text())


def assert_equivalent_margin(method, odds_margin):
    """Up to format 3 the margin was a ratio of odds. It is now a ratio of information gains."""
    challenger_gain, anchor_gain = (
        math.log1p(relevance / method.noise) for relevance in (1, 1 / (1 + odds_margin))
    )
    assert challenger_gain / anchor_gain == pytest.approx(1 + method.anchor_margin)


def test_a_learned_metric_opens_whole(tmp_path):
    settings = Settings.load(DIRECTORY / "metric-1.json")
    assert settings == Settings(method=JKO(steps=2, metric=GroundMetric([[1, 0.5]])), scorer=None)
    settings.save(tmp_path / "again.json")
    assert Settings.load(tmp_path / "again.json") == settings


def test_untuned_settings_open_as_the_default():
    assert Settings.load(DIRECTORY / "default-1.json") == Settings()


@pytest.mark.parametrize("name", LOADERS)
def test_components_open_whole_and_a_newer_format_is_refused(name):
    load, data = LOADERS[name], read_json(f"{name}-1.json")
    component = load(json.dumps(data))
    options = {"top_n": 3, "max_tokens": 500, "trim": True, "method": InfoMax(aspects=2)}
    assert (
        component.fields() == type(component)(**options, style=PromptStyle(order="ends")).fields()
    )
    assert load(component.model_dump_json()).fields() == component.fields()
    with pytest.raises(ValueError, match="format_version is 99"):
        load(json.dumps(data | {"format_version": 99}))


@pytest.mark.parametrize("name", LOADERS)
def test_the_default_models_in_version_1_mean_unset(name):
    tuned = read_json("default-1.json") | {"scorer": "their/scorer", "embedder": "their/embedder"}
    del tuned["format_version"]
    data = read_json(f"{name}-1.json") | {"settings": tuned, "scorer_scale": "logit"}
    models = LOADERS[name](json.dumps(data)).selector.config.models
    assert (models.scorer, models.embedder) == ("their/scorer", "their/embedder")


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_json_holds_everything_or_is_refused(adapter):
    class HostedScorer(BaseModel):
        scale: str = "logit"
        api_key: str = "secret"

        def score(self, query, texts):
            return [0.0] * len(texts)

    class CustomInfoMax(InfoMax):
        pass

    with pytest.raises(ValueError, match="JSON cannot hold a HostedScorer"):
        adapter(scorer=HostedScorer()).model_dump_json()
    with pytest.raises(ValueError, match="JSON cannot hold a CustomInfoMax"):
        adapter(method=CustomInfoMax()).model_dump_json()
    serialized = adapter(method=InfoMax(anchor_margin=math.inf)).model_dump_json()
    assert json.loads(serialized)["method"]["anchor_margin"] == math.inf


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_adapters_have_a_json_schema_and_take_numpy_numbers(adapter):
    schema = adapter.model_json_schema()
    assert {"top_n", "method", "scorer", "style", "settings"} <= schema["properties"].keys()
    assert "aspects" in schema["$defs"]["InfoMax"]["properties"]
    component = adapter(top_n=np.int64(3), min_relevance=np.float32(0.5))
    assert json.loads(component.model_dump_json())["top_n"] == 3


def test_a_misspelt_key_in_a_file_is_an_error(tmp_path):
    (path := tmp_path / "s.json").write_text(
        json.dumps({"format_version": 2, "method": {"type": "InfoMax", "aspcts": 2}})
    )
    with pytest.raises(ValueError, match="aspcts"):
        Settings.load(path)


def test_version_1_tuning_and_choices_carry_over(tmp_path):
    data = read_json("default-1.json")
    data["method"] |= {"min_chance": 0.2, "thrift": 0.5, "anchor_margin": 3.0}
    data["method"]["flow"]["redundancy"] = 0.7
    for row in data["method"]["ranking"].values():
        row["cosine"] += 0.5
    data["calibration"]["coefficients"]["scored"]["bias"] -= 1
    (tmp_path / "tuned.json").write_text(json.dumps(data))
    tuned, default = Settings.load(tmp_path / "tuned.json"), Settings()
    method, ranking = tuned.method, default.method.ranking["scored"]
    assert (method.min_chance, method.thrift) == (0.2, 0.5)
    assert_equivalent_margin(method, odds_margin=3.0)
    assert method.flow.redundancy == 0.7
    assert method.ranking["scored"] == pytest.approx(ranking | {"cosine": ranking["cosine"] + 0.5})
    biases = (settings.calibration.coefficients["scored"]["bias"] for settings in (tuned, default))
    assert next(biases) == pytest.approx(next(biases) - 1)


def test_version_2_settings_keep_the_tuning_of_every_surviving_signal(caplog):
    assert Settings.load(DIRECTORY / "default-2.json") == Settings()
    assert Settings.load(DIRECTORY / "metric-2.json") == Settings.load(DIRECTORY / "metric-1.json")
    assert not caplog.records
    tuned, data = Settings.load(DIRECTORY / "tuned-2.json"), read_json("tuned-2.json")
    old_tuned, old_default = (
        contents["method"]["ranking"]["scored"] for contents in (data, read_json("default-2.json"))
    )
    new_tuned, new_default = tuned.method.ranking["scored"], Settings().method.ranking["scored"]
    for name in new_tuned.keys() & old_tuned.keys():
        assert new_tuned[name] - new_default[name] == pytest.approx(
            old_tuned[name] - old_default[name]
        )
    assert new_tuned["logit"] != new_default["logit"]
    assert all(
        name in caplog.text
        for name in old_tuned.keys() - {*new_tuned, "plausible", "strong"}
        if old_tuned[name] != old_default[name]
    )
    assert tuned.calibration != Settings().calibration


def test_version_2_components_open_whole():
    compressor, postprocessor = (
        load(json.dumps(read_json(f"{name}-2.json"))) for name, load in LOADERS.items()
    )
    assert compressor == PonderaCompressor(
        top_n=3,
        max_tokens=400,
        trim=True,
        deadline=5.0,
        style=PromptStyle(weights="word", order="ends"),
        settings=DIRECTORY / "tuned-2.json",
        diagnostics=True,
    )
    method = LinkedInfoMax(anchor_lead=2.0, min_chance=0.2, thrift=0.5)
    options = {"top_n": 2, "embedder": "intfloat/e5-small-v2", "min_relevance": 0.1}
    assert postprocessor.fields() == PonderaPostprocessor(method=method, **options).fields()


def test_version_3_files_open_whole():
    assert Settings.load(DIRECTORY / "default-3.json") == Settings()
    assert Settings.load(DIRECTORY / "metric-3.json") == Settings.load(DIRECTORY / "metric-1.json")
    for name, load in LOADERS.items():
        component = load(json.dumps(read_json(f"{name}-3.json")))
        expected = type(component)(top_n=3, split_questions=False, prior_key="authority")
        assert component.fields() == expected.fields()


@pytest.mark.parametrize(
    ("section", "table"),
    [("method", "ranking"), ("method", "chance"), ("calibration", "coefficients")],
)
def test_version_3_tuning_carries_over_for_every_surviving_coefficient(section, table, caplog):
    old_tuned, old_default = (
        read_json(f"{name}-3.json")[section][table] for name in ("tuned", "default")
    )
    new_tuned, new_default = (
        getattr(getattr(settings, section), table)
        for settings in (Settings.load(DIRECTORY / "tuned-3.json"), Settings())
    )
    for row, coefficients in old_tuned.items():
        for name, value in coefficients.items():
            change = value - old_default[row][name]
            assert change > 0
            if name in new_default.get(row, {}):
                assert new_tuned[row][name] == pytest.approx(new_default[row][name] + change)
            else:
                assert name in caplog.text


def test_version_3_choices_carry_over_in_settings_and_components():
    settings = Settings.load(DIRECTORY / "tuned-3.json")
    method = settings.method
    assert (method.anchor_lead, method.min_chance, method.thrift) == (2.5, 0.2, 0.5)
    assert vars(method.flow) == read_json("tuned-3.json")["method"]["flow"]
    assert_equivalent_margin(method, odds_margin=0.5)
    compressor, postprocessor = (
        load(json.dumps(read_json(f"{name}-tuned-3.json"))) for name, load in LOADERS.items()
    )
    assert (compressor.settings, postprocessor.method) == (settings, method)


@pytest.mark.parametrize("name", ["default", "tuned", "metric"])
def test_version_4_settings_open_whole(name, tmp_path):
    Settings.load(DIRECTORY / f"{name}-4.json").save(tmp_path / "settings.json")
    assert json.loads((tmp_path / "settings.json").read_text()) == read_json(f"{name}-4.json")


@pytest.mark.parametrize("name", LOADERS)
def test_version_4_components_open_whole(name):
    component = LOADERS[name](json.dumps(read_json(f"{name}-4.json")))
    expected = type(component)(
        top_n=3,
        version_key="approved_on",
        max_per_document=2,
        prefilter="their/prefilter",
        prefilter_top_n=20,
    )
    assert component.fields() == expected.fields()
