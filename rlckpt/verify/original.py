"""The agent that a migrated checkpoint or an ONNX file is compared with."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.errors import RlckptError
from rlckpt.store.storage import Location, PathLike
from rlckpt.upgrade.source import identify
from rlckpt.verify.child import Reply
from rlckpt.verify.episodes import PLAY
from rlckpt.verify.likeness import Examination
from rlckpt.verify.prober import Prober, is_answers


@dataclass(frozen=True)
class Original:
    prober: Prober
    path: Location
    from_release: str | None
    python: str | None
    source: PathLike | None
    as_learned: bool = False
    """It is to act through its learner's network, where its env runners built another."""

    def examine(self) -> Examination:
        with _advising_against_python():
            return self.prober.examine(
                self.path, self.from_release, self.python, self.source, self.as_learned
            )

    def sibling(self, checkpoint: Checkpoint) -> Original:
        """Another one. The original's Python and code serve it too, if it is of that release."""
        if not is_answers(self.path):
            own = identify(Checkpoint.open(self.path), self.from_release).platform.release
            if own.minor == identify(checkpoint).platform.release.minor:
                return replace(self, path=checkpoint.root, as_learned=False)
        return Original(self.prober, checkpoint.root, None, None, None)

    def play(
        self, episodes: int, onnx: list[str] | None = None, earlier: Reply | None = None
    ) -> Reply:
        """With `onnx`, an interpreter and a file, that file plays in the place of its policy."""
        with _advising_against_python():
            return self.prober.ask_own_ray(
                Checkpoint.open(self.path),
                PLAY,
                from_release=self.from_release,
                python=self.python,
                source=self.source,
                as_learned=self.as_learned,
                episodes=episodes,
                onnx=onnx,
                earlier=earlier and earlier.get("episodes"),
            )


@contextmanager
def _advising_against_python() -> Iterator[None]:
    """For the original, the way round a missing environment has another name."""
    try:
        yield
    except RlckptError as error:
        error.hint = error.hint and error.hint.replace("--python", "--against-python")
        raise
