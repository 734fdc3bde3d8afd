import pytest

import trusted_source


@pytest.mark.models
def test_the_trusted_source_overrules_the_other(capsys):
    trusted_source.main()
    plain, weighted = capsys.readouterr().out.split("Without the bias:")[1].split("With the bias:")
    assert "Old Pier" in plain
    assert "North Pier" in weighted
    assert "Old Pier" not in weighted
