"""Prove under real Ray that a checkpoint loads, is the same agent, and trains on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from rlckpt.store.storage import PathLike
from rlckpt.verify.report import Episode, EpisodesResult, Level, Score, StepResult, VerifyReport
from rlckpt.verify.verifier import DEFAULT_TIMEOUT, Trust, Verifier

__all__ = ["Episode", "EpisodesResult", "Score", "StepResult", "Verifier", "VerifyReport", "verify"]


def verify(
    path: PathLike = ".",
    *,
    to: str | None = None,
    against: PathLike | None = None,
    level: Level = "train",
    python: str | None = None,
    against_python: str | None = None,
    source: str | Path | None = None,
    against_source: str | Path | None = None,
    imports: Iterable[str] = (),
    config: str | None = None,
    from_release: str | None = None,
    episodes: int = 0,
    donors: Sequence[PathLike] = (),
    trust: Trust = False,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Callable[[str], None] = lambda message: None,
) -> VerifyReport:
    """Climb config, load, act and train, up to `level`. A failed proof is reported, not raised.

    For many checkpoints use a `Verifier`, which starts each Ray only once.
    """
    with Verifier(
        source=source, imports=imports, trust=trust, timeout=timeout, progress=progress
    ) as verifier:
        return verifier.verify(
            path,
            to=to,
            against=against,
            level=level,
            python=python,
            against_python=against_python,
            against_source=against_source,
            config=config,
            from_release=from_release,
            episodes=episodes,
            donors=donors,
        )
