"""Take a policy out of Ray."""

from __future__ import annotations

import dataclasses
import filecmp
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts.policies import WorkerPolicy
from rlckpt.agent.policy import Policy
from rlckpt.errors import RlckptError
from rlckpt.formats.blob import FormatError
from rlckpt.formats.safetensors_file import safetensors_pieces
from rlckpt.formats.values import show
from rlckpt.networks.description import IncompleteError, UnrecognisedError
from rlckpt.networks.read import read_actor
from rlckpt.networks.spaces import as_flattened
from rlckpt.networks.surroundings import KEY_ORDER
from rlckpt.networks.weights import unread_arrays
from rlckpt.store import staging
from rlckpt.store.storage import Location, PathLike, location, shown
from rlckpt.upgrade.source import identify

if TYPE_CHECKING:
    from onnx import ModelProto

    from rlckpt.verify.verifier import Trust

_Save = Callable[[Path], object]
_TRACE_IT = (
    "--trust runs it under its own Ray to trace it, with your code from --source or --import; "
    "-o weights.safetensors gives its weights and runs nothing"
)
_OTHER_WAYS = "-o served.py acts under its own Ray, and -o weights.safetensors gives its weights"
_FROM_TENSORFLOW = f"only torch is traced. {_OTHER_WAYS}, to load into a torch copy of it"


@dataclasses.dataclass(frozen=True)
class ExportReport:
    path: Location
    output: Path
    policy: str
    code: str
    """Python that uses the file."""
    inputs: dict[str, str] = dataclasses.field(default_factory=dict)
    """Of an ONNX model, in order: each name, with its type and shape."""
    outputs: dict[str, str] = dataclasses.field(default_factory=dict)
    weights: dict[str, str] = dataclasses.field(default_factory=dict)
    """Likewise, of a safetensors file."""
    notes: list[str] = dataclasses.field(default_factory=list)


def export(
    path: PathLike = ".",
    output: PathLike = "policy.onnx",
    *,
    policy: str | None = None,
    from_release: str | None = None,
    force: bool = False,
    trust: Trust = False,
    imports: Iterable[str] = (),
    source: str | Path | None = None,
    python: str | None = None,
    progress: Callable[[str], None] = lambda message: None,
) -> ExportReport:
    """Write one policy as an `.onnx` model or a `.py` script, or its weights as `.safetensors`.

    A file that exists with other content is replaced only with `force`. A torch network that is
    not one of Ray's usual ones is traced, which runs code and so takes `trust`. The arguments
    after that are for tracing, and mean what they do for `verify`. A script imports `imports`.
    """
    file = location(output)
    if not isinstance(file, Path) or file.suffix not in (".onnx", ".py", ".safetensors"):
        raise RlckptError(
            f"{shown(output)} is not a local .onnx, .py or .safetensors file", hint="-o policy.onnx"
        )
    agent = Agent.open(path)
    chosen = _choose(agent, policy)
    report = ExportReport(agent.root, file, chosen.id, "")
    try:
        if file.suffix == ".onnx":
            tracing = _Tracing(trust, list(imports), source, python, progress)
            save, report = _onnx(agent, chosen, from_release, tracing, report)
        elif file.suffix == ".py":
            save, report = _script(agent, chosen, from_release, list(imports), source, report)
        else:
            save, report = _safetensors(agent, chosen, report)
        _write(file, save, force)
    except FormatError as error:
        raise RlckptError(
            f"cannot read the weights in {agent.root / chosen.file}: {error}",
            hint="copy it again, as binary, from where it was saved",
        ) from error
    return report


def _choose(agent: Agent, wanted: str | None) -> Policy:
    policies = {each.id: each for each in agent.policies}
    if not policies:
        raise RlckptError(
            f"{agent.root} holds no weights that rlckpt can read",
            hint="copy the whole folder again; .gitignore often leaves out *.pkl",
        )
    if wanted is None and len(policies) == 1:
        return next(iter(policies.values()))
    if wanted is None or wanted not in policies:
        problem = "has several policies" if wanted is None else f"has no policy {wanted}, only"
        raise RlckptError(
            f"{agent.root} {problem}: {show(list(policies))[1:-1]}",
            hint=f"choose one: --policy {shlex.quote(next(iter(policies)))}",
        )
    return policies[wanted]


def _script(
    agent: Agent,
    policy: Policy,
    from_release: str | None,
    imports: list[str],
    source: str | Path | None,
    report: ExportReport,
) -> tuple[_Save, ExportReport]:
    from rlckpt.printed.served import served_script

    origin = identify(agent.raw, from_release)
    folder = Path(source).expanduser().resolve() if source else None
    script = served_script(agent, policy, origin, report.output.stem, imports, folder)
    report = dataclasses.replace(report, code=script.usage, notes=script.notes)
    return lambda file: file.write_text(script.text, "utf-8"), report


def _safetensors(agent: Agent, policy: Policy, report: ExportReport) -> tuple[_Save, ExportReport]:
    arrays = unread_arrays(policy)
    if not arrays:
        raise RlckptError(
            f"the policy {policy.id} of {agent.root} has no weights",
            hint="rlckpt inspect lists the policies",
        )
    code = f"from safetensors.numpy import load_file\n\nweights = load_file({str(report.output)!r})"
    pieces = safetensors_pieces(arrays, {"policy": policy.id})
    listed = {
        name: f"{np.dtype(each.dtype).name}{list(each.shape)}" for name, each in arrays.items()
    }
    notes = ["these are the weights alone, without any observation filter"]
    report = dataclasses.replace(report, code=code, weights=listed, notes=notes)

    def save(path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(pieces)

    return save, report


@dataclasses.dataclass(frozen=True)
class _Tracing:
    trust: Trust
    imports: list[str]
    source: str | Path | None
    python: str | None
    progress: Callable[[str], None]

    def is_allowed(self, agent: Agent) -> bool:
        from rlckpt.verify.trust import code_to_trust

        if not callable(self.trust):
            return self.trust
        return self.trust(agent.root, code_to_trust(agent) or ["its network"])

    def trace(
        self, agent: Agent, policy: str, from_release: str | None
    ) -> tuple[ModelProto, list[str]]:
        from rlckpt.verify.tracing import trace
        from rlckpt.verify.verifier import Verifier

        code: Any = {"source": self.source, "imports": self.imports}
        with Verifier(trust=True, progress=self.progress, **code) as child:
            return trace(child, agent.raw, policy, from_release=from_release, python=self.python)


def _onnx(
    agent: Agent,
    policy: Policy,
    from_release: str | None,
    tracing: _Tracing,
    report: ExportReport,
) -> tuple[_Save, ExportReport]:
    from rlckpt.printed.onnx_usage import described, running_code

    def refusal(reason: UnrecognisedError, hint: str) -> RlckptError:
        problem = f"cannot export {agent.root} exactly: the policy {policy.id} {reason}"
        return RlckptError(problem, hint=hint)

    try:
        model, notes = _read(agent, policy, from_release)
    except UnrecognisedError as unknown:
        if agent.framework != "torch":
            raise refusal(unknown, _FROM_TENSORFLOW) from unknown
        if isinstance(unknown, IncompleteError) or not policy.weights:
            raise refusal(unknown, _OTHER_WAYS) from unknown
        if not tracing.is_allowed(agent):
            raise refusal(unknown, _TRACE_IT) from unknown
        try:
            model, notes = tracing.trace(agent, policy.id, from_release)
        except UnrecognisedError as untraceable:
            raise refusal(untraceable, _OTHER_WAYS) from untraceable
        space = policy.observation_space if isinstance(policy, WorkerPolicy) else None
        if space and str(as_flattened(space)) != str(space):
            notes.append(KEY_ORDER)
    return lambda file: file.write_bytes(model.SerializeToString()), dataclasses.replace(
        report,
        code="\n".join(running_code(report.output, model)),
        inputs={each.name: described(each) for each in model.graph.input},
        outputs={each.name: described(each) for each in model.graph.output},
        notes=notes,
    )


def _read(agent: Agent, policy: Policy, from_release: str | None) -> tuple[ModelProto, list[str]]:
    from rlckpt.networks.onnx_model import build_model

    release = identify(agent.raw, from_release).platform.release
    try:
        actor = read_actor(agent, policy, release)
        return build_model(actor, {"policy": policy.id, "ray": str(release)}), actor.notes
    except FormatError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise RlckptError(
            f"{agent.root / policy.file} is not laid out as Ray {release.minor} saves it "
            f"({type(error).__name__}: {error})",
            hint="if another release saved it, name that one with --from",
        ) from error


def _write(file: Path, save: _Save, force: bool) -> None:
    with staging.staging(file) as folder:
        save(written := folder / file.name)
        if file.exists() and not force and not filecmp.cmp(file, written, shallow=False):
            raise RlckptError(f"{file} exists, with other content", hint="--force replaces it")
        written.replace(file)
