"""Seeded schemathesis requests against the server's own OpenAPI document."""

import hypothesis
import pytest
import schemathesis
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from pondera.server import create_app

CHECKS = [not_a_server_error, status_code_conformance, response_schema_conformance]


@pytest.mark.parametrize("path", ["/rerank", "/v1/select"])
def test_generated_requests_get_documented_responses(fake_selector, path):
    operation = schemathesis.openapi.from_asgi("/openapi.json", create_app(fake_selector))[path]
    strategies = [operation["POST"].as_strategy(mode) for mode in schemathesis.GenerationMode]
    status_codes = set()

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=30,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(hypothesis.strategies.one_of(strategies))
    def check_case(case):
        status_codes.add(case.call_and_validate(checks=CHECKS).status_code)

    check_case()
    assert {200, 422} <= status_codes


def test_document_declares_the_bearer_scheme_only_with_a_key(fake_selector):
    for api_key in (None, "secret"):
        paths = create_app(fake_selector, api_key=api_key).openapi()["paths"]
        assert ("security" in paths["/v1/rerank"]["post"]) == (api_key is not None)
        assert "security" not in paths["/health"]["get"]
