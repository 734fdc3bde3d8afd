"""Run the rerank server as replicas on Ray Serve. It requires `pip install 'ray[serve]'`.

    python examples/ray_serve.py --replicas 2 --port 8000

It joins the cluster at RAY_ADDRESS, or starts a local one. Every node needs pondera's `server`
extra. A --host other than loopback requires PONDERA_API_KEY.
"""

import argparse
import os

import ray
from ray import serve

from pondera import ContextSelector
from pondera.server import ServerLimits, create_app

API_KEY = os.environ.get("PONDERA_API_KEY") or None
LIMITS = ServerLimits()


def build_app():
    """Each replica calls this, and loads the models before it receives requests."""
    return create_app(ContextSelector(), api_key=API_KEY, limits=LIMITS)


# Ray admits more requests than the app does, so that overload gets the app's 429 response.
@serve.deployment(
    max_ongoing_requests=2 * LIMITS.max_pending_requests,
    max_queued_requests=LIMITS.max_pending_requests,
)
@serve.ingress(build_app)
class Reranker:
    pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run the rerank server on Ray Serve.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--cpus-per-replica", type=int, default=1)
    arguments = parser.parse_args()

    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray.init(include_dashboard=False)
    serve.start(http_options={"host": arguments.host, "port": arguments.port})
    deployment = Reranker.options(
        num_replicas=arguments.replicas, ray_actor_options={"num_cpus": arguments.cpus_per_replica}
    )
    serve.run(deployment.bind(), blocking=True)
