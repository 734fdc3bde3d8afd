"""Choose which retrieved passages go into a RAG prompt, and how much each counts."""

from pondera.context import Context, FollowUp, Part, format_context
from pondera.core.keywords import Known
from pondera.core.pool import Pool
from pondera.core.selection import Limits, Selection
from pondera.flow.energy import Dynamics
from pondera.flow.metric import GroundMetric
from pondera.flow.solver import Flow
from pondera.methods.base import Method
from pondera.methods.confidence import Calibration
from pondera.methods.infomax import InfoMax
from pondera.methods.jko import JKO
from pondera.methods.linked import LinkedInfoMax
from pondera.methods.top_k import TopK
from pondera.models.protocols import Embedder, ModelError, Scale, Scorer
from pondera.passage import Dropped, Passage
from pondera.prompt import Entry, PromptStyle
from pondera.runtime.caches import clear_caches
from pondera.selector import ContextSelector
from pondera.settings import Settings
from pondera.text.tokens import estimate_tokens

__version__ = "0.4.0"

__all__ = [
    "JKO",
    "Calibration",
    "Context",
    "ContextSelector",
    "Dropped",
    "Dynamics",
    "Embedder",
    "Entry",
    "Flow",
    "FollowUp",
    "GroundMetric",
    "InfoMax",
    "Known",
    "Limits",
    "LinkedInfoMax",
    "Method",
    "ModelError",
    "Part",
    "Passage",
    "Pool",
    "PromptStyle",
    "Scale",
    "Scorer",
    "Selection",
    "Settings",
    "TopK",
    "clear_caches",
    "estimate_tokens",
    "format_context",
]
