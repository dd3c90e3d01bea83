"""What wrote a checkpoint, and which of Ray's algorithms it holds."""

from __future__ import annotations

from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.entries import Entries
from rlckpt.errors import UnsupportedError
from rlckpt.formats.values import name_of, same
from rlckpt.releases import Algorithm, Release, algorithm_name, known, resolve
from rlckpt.rules import Platform
from rlckpt.store.record import history_of
from rlckpt.upgrade.dating import infer_release
from rlckpt.upgrade.python import infer_python

_POLICY_USERS = {"AsyncPPO": "APPO", "VTrace": "IMPALA", "MARWIL": "MARWIL BC", "DDPG": "DDPG TD3"}
"""The algorithms behind policy classes that are named otherwise, or are shared."""


@dataclass(frozen=True)
class Source:
    ray: str
    ray_basis: str
    """How the release is known: `stated`, `given`, or how sure an inference is."""
    python: tuple[int, int] | None
    python_basis: str
    release: Release | None
    """None if `ray` is older or newer than any that rlckpt knows."""
    nearest: Release
    libraries: dict[str, str]
    algorithm: str | None

    @property
    def platform(self) -> Platform:
        if self.release is None:
            first, last = known()[0], known()[-1]
            raise UnsupportedError(
                f"it was saved by Ray {self.ray}, and rlckpt knows {first.minor} to {last.minor}",
                hint="rlckpt export -o weights.safetensors takes its weights out; "
                "if that release is wrong, name the right one with --from",
            )
        return Platform(self.release, self.python, self.libraries)


def identify(checkpoint: Checkpoint, given_release: str | None = None) -> Source:
    """Work out the source from what is stored, unless the user names its release."""
    agent = Agent(checkpoint)
    stated = _version(agent.stated_release)
    if given_release:
        ray, basis = resolve(given_release).version, "given"
    elif stated:
        ray, basis = stated, "stated"
    else:
        inferred, basis = infer_release(agent)
        ray = inferred.version
    patches = [each for each in known() if each.version.release[:2] == ray.release[:2]]
    release = next(
        (each for each in patches if each.version >= ray), patches[-1] if patches else None
    )
    nearest = release or known()[0 if ray < known()[0].version else -1]
    python, python_basis = _python(agent, release)
    libraries = _libraries(agent, release) if release else {}
    return Source(
        str(ray),
        basis,
        python,
        python_basis,
        release,
        nearest,
        libraries,
        _algorithm(agent, nearest),
    )


def stored_algorithm_name(agent: Agent) -> str | None:
    """The class as the checkpoint names it, which may be the user's own."""
    stored = agent.algorithm_class
    return stored if isinstance(stored, str) else name_of(stored)


def _version(text: str | None) -> Version | None:
    try:
        version = Version(text or "")
    except InvalidVersion:
        return None
    return None if version.is_devrelease else Version(version.base_version)


def _python(agent: Agent, release: Release | None) -> tuple[tuple[int, int] | None, str]:
    recorded = Entries(next(reversed(history_of(agent.raw)), None)).at("target", "python")
    if version := _version(str(recorded)):
        return (version.major, version.minor), "recorded"
    return infer_python(agent, release)


def _libraries(agent: Agent, release: Release) -> dict[str, str]:
    """Those of the release's day, unless the names in the pickles show another numpy."""
    libraries = dict(release.libraries)
    for major, package in (("2", "numpy._core."), ("1", "numpy.core.")):
        if agent.raw.mentions(package):
            if not libraries.get("numpy", "").startswith(major + "."):
                libraries["numpy"] = major
            break
    return libraries


def _algorithm(agent: Agent, release: Release) -> str | None:
    """A user's subclass, or a lone policy, is known by its config and the classes that it names."""
    stored = stored_algorithm_name(agent) or ""
    bare = algorithm_name(stored.rpartition(".")[2])
    if bare in release.algorithms and ("." not in stored or stored.startswith("ray.")):
        return bare
    config = agent.config
    named = [policy.class_name or "" for policy in agent.policies[:10]]
    for policy_name, users in _POLICY_USERS.items():
        named = [name.replace(policy_name, users) for name in named]
    config_class = config and name_of(config.owner.func if config.owner else config.get("class"))

    stored_settings = dict(config or {})
    bare_names = [name.rpartition(".")[2].upper() for name in (bare, *named)]

    def likeness(algorithm: Algorithm) -> tuple[int, ...]:
        defaults = algorithm.defaults
        own = {key for key in defaults.keys() - release.base.defaults.keys() if defaults[key] != -1}
        held = own & stored_settings.keys()
        return (
            config_class == algorithm.config_path,
            len(held) - len(own - held) if config else 0,
            sum(algorithm.name.upper() in name for name in bare_names),
            sum(same(stored_settings[key], defaults[key]) for key in held),
            len(algorithm.name),
        )

    best = max(release.algorithms.values(), key=likeness, default=None)
    return best.name if best and max(likeness(best)[:3]) > 0 else None
