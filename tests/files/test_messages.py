"""Notebooks, subtitles, mail and chat exports."""

import email.policy
import json
from email.message import EmailMessage

import pytest

SENDER_LINE = "Mon, 02 Mar 2026 09:00:00 +0000, from Zoë <z@example.org>"


def create_message(subject, text, **options):
    message = EmailMessage()
    message["Subject"], message["From"] = subject, "Zoë <z@example.org>"
    message["Date"] = "Mon, 02 Mar 2026 09:00:00 +0000"
    message.set_content(text, **options)
    return message


def format_srt(texts):
    return "\r\n".join(
        f"{index + 1}\r\n00:{index // 2:02}:{index % 2 * 30:02},000 --> 00:{index // 2:02}:59,000"
        f"\r\n{text}\r\n"
        for index, text in enumerate(texts)
    )


def test_notebook_cells_include_their_text_output(read_passages):
    outputs = [
        {"output_type": "stream", "text": ["\x1b[1m14\x1b[0m\n"]},
        {"output_type": "display_data", "data": {"image/png": "iVBOR", "text/plain": "<Figure>"}},
    ]
    cells = [
        {"cell_type": "markdown", "source": ["# Fares\n", "By night."]},
        {"cell_type": "code", "source": "# the fare\nprint(fare)", "outputs": outputs},
    ]
    assert read_passages("a.ipynb", json.dumps({"cells": cells, "nbformat": 4})) == [
        ("Fares\nBy night.", "a.ipynb, cell 1"),
        ("Fares\n# the fare\nprint(fare)\n14", "a.ipynb, cell 2"),
    ]


def test_subtitles_are_split_between_sentences_and_cited_by_time(read_passages):
    cues = [cue for n in range(60) for cue in (f"Ferry {n} leaves", f"<i>from quay {n}.</i>")]
    passages = read_passages("a.srt", format_srt([*cues[:-1], "1887"]), 300)
    assert all(text.startswith("Ferry") and text.endswith(".") for text, _ in passages[:-1])
    assert passages[1][1] == f"a.srt, 0:{int(passages[1][0].split()[1]):02}:00"
    assert passages[-1][0].endswith("Ferry 59 leaves\n1887")


@pytest.mark.parametrize("ending", [["five", "nine"], ["five\nnine"]])
def test_repeated_cue_is_kept(ending, read_texts):
    (text,) = read_texts("a.srt", format_srt(["The ferry code is", "five", *ending]))
    assert " ".join(text.split()) == "The ferry code is five five nine"


def test_cue_with_invalid_time_is_reported(read_texts, caplog):
    subtitles = "1\n00:00:01,000 --> 00:00:02,000\nA\n\n2\n0:3 --> 0:4\nB"
    assert read_texts("a.srt", subtitles)[0].startswith("A")
    assert "1 cue(s) with an invalid time" in caplog.text


def test_rolling_captions_are_deduplicated_and_keep_speakers(read_passages):
    cues = ["<v Ada>We", "<v Ada>We\nleave", "<v Ada>leave\nat ten.", "<v Bo>Fish &amp; chips?"]
    text = "".join(f"\n\nid-{n}\n00:0{n}.000 --> 00:09.000\n{cue}" for n, cue in enumerate(cues))
    assert read_passages("a.vtt", f"WEBVTT\n\nNOTE a draft{text}") == [
        ("Ada: We\nleave\nat ten.\nBo: Fish & chips?", "a.vtt, 0:00:00")
    ]


def test_mail_body_is_read_once_under_subject_and_sender(read_passages, caplog):
    message = create_message("Fähre", "This mail needs HTML.")
    message.add_alternative("<h1>Times</h1>It leaves at <b>ten</b>.", subtype="html", cte="base64")
    message.add_attachment(b"%PDF-1.4", "application", "pdf", filename="fares.pdf")
    message.add_attachment(create_message("Dogs", "犬は無料です。", charset="iso-2022-jp"))
    assert read_passages("a.eml", bytes(message)) == [
        (f"Fähre > {SENDER_LINE} > Times\nIt leaves at ten.", "a.eml"),
        (f"Dogs > {SENDER_LINE}\n犬は無料です。", "a.eml"),
    ]
    assert "The attachment 'fares.pdf' of 'a.eml' is not read" in caplog.text


@pytest.mark.parametrize(
    ("charset", "body"),
    [
        ("ks_c_5601-1987", "배 똠".encode("cp949")),
        ("shift_jis", "船 ①".encode("cp932")),
        ("us-ascii", b"It\x92s noon"),
        ("latin1", b"It\x92s noon"),
        ("utf-7", "Fähre".encode("utf-7")),
    ],
)
def test_mail_is_decoded_as_by_the_standard_library(charset, body, read_texts):
    data = f"Subject: S\nContent-Type: text/plain; charset={charset}\n\n".encode() + body
    expected = email.message_from_bytes(data, policy=email.policy.default).get_content()
    assert read_texts("a.eml", data) == [f"S\n{expected}"]


def test_bad_messages_of_a_mailbox_are_named_and_the_rest_is_read(read_passages, caplog):
    messages = [
        b"X-Note: none\n\nNo sender.\n",
        b"Subject: S\nContent-Type: text/plain; charset=utf-8\n\nCaf\xe9\n",
        b"Subject: S\nContent-Type: text/plain; charset=unknown\n\nText\n",
        bytes(create_message("Four", "Dogs.")),
    ]
    assert read_passages("a.mbox", b"".join(b"From z\n%b\n" % data for data in messages)) == [
        ("S\nCaf\ufffd", "a.mbox, message 2"),
        (f"Four > {SENDER_LINE}\nDogs.", "a.mbox, message 4"),
    ]
    for number, warning in zip((1, 2, 3), caplog.messages, strict=True):
        assert f"'a.mbox, message {number}'" in warning


def test_slack_export_keeps_authors_and_attachment_text(read_passages, caplog):
    ada = {"type": "message", "user": "U1", "user_profile": {"real_name": "Ada Lin"}}
    messages = [
        ada | {"ts": "1772442000.1", "text": "Ten &amp; noon?"},
        {"type": "message", "ts": "1772442060.1", "username": "Bo", "text": "Yes, <@U1>."},
        ada | {"ts": "1772442070.1", "text": "", "attachments": [{"text": "Quay 4."}]},
        ada | {"ts": "1772442080.1", "text": ""},
    ]
    ((text, citation),) = read_passages("day.json", json.dumps(messages, indent=1))
    assert citation == "day.json, 09:00 UTC"
    assert text.split("\n\n") == [
        "Ada Lin, 2026-03-02: Ten & noon?",
        "Bo, 2026-03-02: Yes, @Ada Lin.",
        "Ada Lin, 2026-03-02: Quay 4.",
    ]
    assert "item 4' has no text" in caplog.text
