"""An HTTP server with rerank and select endpoints. It requires the `server` extra."""

from pondera.support.extras import import_optional

import_optional("fastapi", "server")

from pondera.server.app import create_app  # noqa: E402
from pondera.server.limits import ServerLimits  # noqa: E402

__all__ = ["ServerLimits", "create_app"]
