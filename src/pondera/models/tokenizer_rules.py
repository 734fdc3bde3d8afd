"""Read a tokenizer's files as transformers does: its tokenization rules and input templates."""

from typing import Any, NamedTuple

from pondera.models.architectures import get_architecture
from pondera.models.files import ModelFiles, UnsupportedError

# Tokenizer classes of transformers, without the suffixes "Tokenizer" and "Fast".
_WORDPIECE = ("Bert", "DistilBert", "Electra", "MPNet")
_GENERIC = ("PreTrained", "TokenizersBackend")
_WITHOUT_SEGMENTS = (*_GENERIC, "DistilBert", "MPNet", "Roberta", "XLMRoberta")


class TemplateSlot(NamedTuple):
    """One element of an input template: special tokens, or the next text if `ids` is None."""

    ids: tuple[int, ...] | None
    segment: int = 0


class TokenizerRules(NamedTuple):
    """A tokenizer's definition, and its templates for a single text and for a pair."""

    tokenizer_json: dict[str, Any]
    """A `tokenizer.json` without padding, truncation or post-processing."""
    single: list[TemplateSlot]
    pair: list[TemplateSlot]


def read_rules(files: ModelFiles) -> TokenizerRules:
    """Return the rules of the tokenizer that transformers would build from these files."""
    saved, settings = files.read_json("tokenizer.json"), files.read_json("tokenizer_config.json")
    family = _get_tokenizer_family(files)
    if (
        settings.get("auto_map")
        or "Japanese" in family
        or ("add_eos_token" in settings and family not in _GENERIC)
    ):
        raise UnsupportedError("its tokenizer has custom code")
    tokenizer_json = saved | dict.fromkeys(["padding", "truncation", "post_processor"])
    tokenizer_json |= _get_class_overrides(family, settings, saved)
    if files.read_json("sentence_bert_config.json").get("do_lower_case"):
        steps = filter(None, [{"type": "Lowercase"}, tokenizer_json["normalizer"]])
        tokenizer_json["normalizer"] = {"type": "Sequence", "normalizers": list(steps)}
    # Canonicalize the option, so that equivalent tokenizers share an instance and its cache.
    metaspace = _find_step(tokenizer_json["pre_tokenizer"], "pretokenizers", "Metaspace")
    if metaspace and "add_prefix_space" in metaspace:
        metaspace.setdefault(
            "prepend_scheme", "always" if metaspace["add_prefix_space"] else "never"
        )
        del metaspace["add_prefix_space"]
    _hide_special_pieces(tokenizer_json)
    single, pair = _read_layouts(saved["post_processor"])
    inputs = settings.get("model_input_names")
    if not ("token_type_ids" in inputs if inputs else family not in _WITHOUT_SEGMENTS):
        single, pair = ([TemplateSlot(slot.ids) for slot in layout] for layout in (single, pair))
    return TokenizerRules(tokenizer_json, single, pair)


def _get_tokenizer_family(files: ModelFiles) -> str:
    config = files.read_json("config.json")
    if config.get("model_type") == "modernbert":  # transformers ignores the declared class.
        return _GENERIC[0]
    architecture = get_architecture(config)
    declared_class = files.read_json("tokenizer_config.json").get("tokenizer_class")
    name = (
        declared_class
        or config.get("tokenizer_class")
        or (architecture.tokenizer_class if architecture else "")
    )
    return str(name).removesuffix("Fast").removesuffix("Tokenizer")


def _get_class_overrides(
    family: str, settings: dict[str, Any], saved: dict[str, Any]
) -> dict[str, Any]:
    """Return the components that the class rebuilds from its settings, ignoring tokenizer.json."""
    if family in _WORDPIECE:
        normalizer = {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
            "strip_accents": settings.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", True),
        }
        return {"normalizer": normalizer, "pre_tokenizer": {"type": "BertPreTokenizer"}}
    if family == "Roberta":
        add_prefix_space = settings.get("add_prefix_space", False)
        byte_level = {
            "type": "ByteLevel",
            "add_prefix_space": add_prefix_space,
            "trim_offsets": True,
        }
        return {"normalizer": None, "pre_tokenizer": byte_level}
    if family == "XLMRoberta":
        scheme = "always" if settings.get("add_prefix_space", True) else "never"
        metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme}
        steps = [{"type": "WhitespaceSplit"}, metaspace]
        return {
            "normalizer": _find_step(saved["normalizer"], "normalizers", "Precompiled"),
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        }
    return _get_deberta_overrides(settings, saved) if family == "DebertaV2" else {}


def _get_deberta_overrides(settings: dict[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    def replace_with_space(pattern: str) -> dict[str, Any]:
        return {"type": "Replace", "pattern": {"Regex": pattern}, "content": " "}

    strip = {"type": "Strip", "strip_left": False, "strip_right": True}
    if mapping := _find_step(saved["normalizer"], "normalizers", "Precompiled"):
        cleaning = [mapping, strip, replace_with_space(" {2,}")]
    else:
        cleaning = [replace_with_space(r"\s{2,}|[\n\r\t]"), {"type": "NFC"}, strip]
    lowering = [{"type": "Lowercase"}] if settings.get("do_lower_case") else []
    scheme = "always" if settings.get("add_prefix_space", True) else "first"
    steps = [{"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme}]
    if settings.get("split_by_punct"):
        steps.insert(0, {"type": "Punctuation", "behavior": "Isolated"})
    return {
        "normalizer": {"type": "Sequence", "normalizers": lowering + cleaning},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
    }


def _find_step(
    forward_layer: dict[str, Any] | None, steps: str, *kinds: str
) -> dict[str, Any] | None:
    """Return the first step of the given kinds. A stage is None, one step, or a sequence."""
    candidates = forward_layer.get(steps, [forward_layer]) if forward_layer else []
    return next((step for step in candidates if step["type"] in kinds), None)


def _hide_special_pieces(tokenizer_json: dict[str, Any]) -> None:
    """Prefix special tokens with a space, so that a Unigram model never matches them in text."""
    if not isinstance(pieces := tokenizer_json["model"]["vocab"], list):
        return
    for token in tokenizer_json["added_tokens"]:
        if token["special"] and token["id"] < len(pieces):
            token["content"] = pieces[token["id"]][0] = f" {token['content']}"


def _read_layouts(
    processor: dict[str, Any] | None,
) -> tuple[list[TemplateSlot], list[TemplateSlot]]:
    kinds = ("TemplateProcessing", "BertProcessing", "RobertaProcessing")
    if (step := _find_step(processor, "processors", *kinds)) is None:
        raise UnsupportedError("its tokenizer has no supported post-processor")
    if step["type"] == "TemplateProcessing":
        return _parse_template(step, "single"), _parse_template(step, "pair")
    opening, closing, text = (
        TemplateSlot((step["cls"][1],)),
        TemplateSlot((step["sep"][1],)),
        TemplateSlot(None),
    )
    single = [opening, text, closing]
    if step["type"] == "RobertaProcessing":
        return single, [*single, closing, text, closing]
    return single, [*single, TemplateSlot(None, 1), TemplateSlot(closing.ids, 1)]


def _parse_template(step: dict[str, Any], name: str) -> list[TemplateSlot]:
    pieces = [item for piece in step[name] for item in piece.items()]
    if [piece["id"] for kind, piece in pieces if kind == "Sequence"] not in (["A"], ["A", "B"]):
        raise UnsupportedError("its tokenizer reorders or repeats the texts of a pair")
    return [
        TemplateSlot(
            None if kind == "Sequence" else tuple(step["special_tokens"][piece["id"]]["ids"]),
            piece["type_id"],
        )
        for kind, piece in pieces
    ]
