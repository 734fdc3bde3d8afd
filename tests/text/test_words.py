"""Stemming: which words count as the same term."""

import pytest

from pondera.text.words import stem


@pytest.mark.parametrize(
    "forms",
    [
        "policy policies Policy",
        "run runs running",
        "refund refunded refunds",
        "Wohnung Wohnungen",
        "Mitarbeiter Mitarbeitern",
        "Kündigung Kündigungen",
        "empleado empleadas",
        "lavoratore lavoratori",
        "employé employés employée",
        "pracownik pracownika pracowników",
        "сотрудник сотрудниками",
    ],
)
def test_inflected_forms_share_a_stem(forms):
    assert len({stem(word) for word in forms.split()}) == 1


@pytest.mark.parametrize(
    "words",
    [
        "internal internet international interns",
        "policy police",
        "contract contractor contrast",
        "employee employer",
        "transfer transform",
        "KX1037A KX1037B",
    ],
)
def test_different_words_with_a_common_prefix_have_different_stems(words):
    assert len({stem(word) for word in words.split()}) == len(words.split())
