"""Run RLlib in one process. Starting a cluster is slow, and probes cloud metadata addresses."""

from __future__ import annotations

import os
from typing import Any, NoReturn


def disable_cluster() -> None:
    """Import Ray so that an algorithm with no remote workers builds, restores and trains."""
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_AUTO_CONNECT="0")
    import ray

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError("rlckpt never starts a Ray cluster")

    ray.init = refuse
    ray.get_gpu_ids = list
    # With no object store, a value is its own reference.
    ray.put = lambda value, **options: value
    ray.get = lambda references, **options: references
    ray.wait = lambda references, **options: (references, [])
    if ray.__version__.startswith(("2.41.", "2.42.", "2.43.")):
        # Their learners unpack lists of episodes only if these look like references.
        reference = type("Reference", (list,), {"__class__": ray.ObjectRef})
        ray.put = lambda value, **options: reference(value) if type(value) is list else value
    # Ray finds its address by connecting a socket to a public one.
    ray.util.get_node_ip_address = lambda *args, **options: "127.0.0.1"
