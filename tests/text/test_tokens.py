import base64
import random
import string
import uuid

import pytest
from llama_index.core.utils import get_tokenizer

from pondera import estimate_tokens

RANDOM = random.Random(0)
PROSE = (
    "The ferry leaves the harbour every hour, and tickets are sold at the office near the market. "
    "In winter the last crossing is at six. Passengers who miss it can stay at the inn, which "
    "keeps a few rooms free for them and serves breakfast before the first boat of the morning."
)


def make_number_table(separator):
    rows = ([f"{RANDOM.uniform(-99, 99_999):.2f}" for _ in range(5)] for _ in range(30))
    return "\n".join(map(separator.join, rows))


DENSE_TEXTS = {
    "chinese": "渡轮每小时从港口出发，船票在市场旁边的售票处出售。鱻龘齉",
    "hindi": "नौका हर घंटे बंदरगाह से निकलती है और टिकट बाज़ार के पास मिलते हैं।",
    "russian": "Паром отходит из гавани каждый час, а билеты продаются у рынка.",
    "arabic": "تغادر العبّارة الميناء كل ساعة، وتباع التذاكر قرب السوق.",
    "thai": "เรือข้ามฟากออกจากท่าทุกชั่วโมง และขายตั๋วใกล้ตลาด",
    "amharic": "ጀልባው በየሰዓቱ ከወደቡ ይነሳል።",
    "german": "Die Fähre verlässt den Hafen stündlich, und Fahrkarten verkauft das Hafenbüro.",
    "emoji": "🚢🧭🪼 👩🏽‍🔬 🇳🇴 ✅❌",
    "base64": base64.b64encode(RANDOM.randbytes(600)).decode(),
    "hex": RANDOM.randbytes(400).hex(),
    "hex dump": RANDOM.randbytes(200).hex(" ").upper(),
    "uuids": "\n".join(str(uuid.UUID(bytes=RANDOM.randbytes(16))) for _ in range(20)),
    "letters": "".join(RANDOM.choices(string.ascii_lowercase, k=600)),
    "code": "for (i=0; i<n; ++i) {\n\tif (!buf[i]) goto err;\n\tmemcpy(dst+i, srcPtr, 4);\n}",
    "spaces": "a" + " " * 30_000 + "b",
    "newlines": "\n" * 5_000,
    "mixed white space": "".join(RANDOM.choices(" \t\n\r\xa0", k=2_000)),
    **{
        f"numbers {separator!r}": make_number_table(separator)
        for separator in (" ", "   ", "\t", ",", " | ")
    },
}


@pytest.mark.parametrize("kind", DENSE_TEXTS)
def test_estimate_is_at_least_cl100k_on_dense_text(kind):
    assert estimate_tokens(DENSE_TEXTS[kind]) >= len(get_tokenizer()(DENSE_TEXTS[kind]))


def test_estimate_is_within_30_percent_on_english_prose():
    assert 1 <= estimate_tokens(PROSE) / len(get_tokenizer()(PROSE)) < 1.3


@pytest.mark.parametrize(("text", "tokens"), [("", 0), (" ", 1), ("a", 1), ("\ud800", 3)])
def test_estimate_of_minimal_texts(text, tokens):
    assert estimate_tokens(text) == tokens


LATIN_SCRIPT_SENTENCES = {
    "basque": "Ontzia eguerdian ateratzen da portutik eta bidaiariek txartela eduki behar dute.",
    "dutch": "De veerboot vertrekt om twaalf uur en reizigers moeten vooraf een kaartje kopen.",
    "estonian": "Praam lahkub sadamast keskpaeval ja reisijatel peab olema pilet enne pardumist.",
    "finnish": "Lautta lahtee satamasta puolelta paivin ja matkustajilla on oltava lippu.",
    "hawaiian": "Haalele ka moku i ke awa i ke awakea a pono na ohua e loaa ke kikiki.",
    "indonesian": "Kapal feri berangkat dari pelabuhan siang hari dan penumpang harus punya tiket.",
    "irish": "Fagann an bad farantoireachta an caladh ag meanlae agus caithfidh ticead a bheith.",
    "italian": "Il traghetto parte dal porto a mezzogiorno e i passeggeri devono avere il titolo.",
    "latin": "Navis meridie e portu solvit et vectores tesseram ante conscensionem habere debent.",
    "maori": "Ka wehe te waka i te whanga i te poutumarotanga me whai tikiti nga pahihi.",
    "polish": "Prom odplywa z portu w poludnie a pasazerowie musza miec bilet przed wejsciem.",
    "somali": "Doontu waxay ka baxdaa dekedda duhurkii rakaabkuna waa inay haystaan tigidh.",
    "swahili": "Kivuko huondoka bandarini saa sita mchana na abiria lazima wawe na tiketi.",
    "tagalog": "Umaalis ang barko sa daungan tuwing tanghali at dapat may tiket ang mga pasahero.",
    "turkish": "Feribot limandan oglen kalkar ve yolcularin binmeden once bileti olmalidir.",
    "vietnamese": "Pha roi ben luc giua trua va hanh khach phai co ve truoc khi len tau.",
    "welsh": "Mae'r fferi yn gadael yr harbwr am hanner dydd a rhaid i deithwyr gael tocyn.",
    "yoruba": "Oko oju omi n kuro ni ebute ni osan awon ero gbodo ni tikeeti ki won to wole.",
    "zulu": "Isikebhe sisuka ethekwini emini futhi abagibeli kumele babe nethikithi.",
}


@pytest.mark.parametrize("language", LATIN_SCRIPT_SENTENCES)
def test_estimate_is_at_least_cl100k_on_latin_script_languages(language):
    """The sentences have no diacritics, whose UTF-8 bytes would add a margin."""
    sentence = LATIN_SCRIPT_SENTENCES[language]
    shuffled = " ".join(random.Random(0).choices(sentence.split(), k=200))
    for text in (sentence, sentence.upper(), shuffled, f"{PROSE} {shuffled}\n{PROSE}"):
        assert estimate_tokens(text) >= len(get_tokenizer()(text))
