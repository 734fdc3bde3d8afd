"""Fakes of a hosted scorer, which answer with the default scorer's logits."""

import math

from pondera import ContextSelector, TopK

_logit_cache = {}


def compute_default_logits(query, texts):
    if missing := [text for text in texts if (query, text) not in _logit_cache]:
        selector = ContextSelector(method=TopK(), top_n=len(missing), prefilter=None)
        for passage in selector.select(query, missing).passages:
            odds = passage.relevance / (1 - passage.relevance)
            _logit_cache[query, passage.text] = math.log(odds)
    return [_logit_cache[query, text] for text in texts]


class FakeRemoteScorer:
    """Records each call in `calls`, after a `hook` that may block or raise."""

    scale = "logit"

    def __init__(self, hook=lambda query, texts: None):
        self.hook, self.calls = hook, []

    def score(self, query, texts):
        self.hook(query, texts)
        self.calls.append((query, list(texts)))
        return compute_default_logits(query, texts)

    def calibrate(self, device=None):
        """Let pondera measure this scorer's scale, so that `calls` has only later queries."""
        ContextSelector(scorer=self, device=device).select("Ready?", ["Ready."])
        self.calls.clear()
        return self

    @property
    def billed_pairs(self):
        return [(query, text) for query, texts in self.calls for text in texts]
