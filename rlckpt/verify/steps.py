"""The four steps of a proof: what each asks of the probe, and what its reply comes to."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from packaging.version import Version

from rlckpt.upgrade.registry import renames
from rlckpt.verify import local
from rlckpt.verify.child import Reply
from rlckpt.verify.declared import Declared, Migration
from rlckpt.verify.donors import Addition, Donor, additions, including, with_donors
from rlckpt.verify.edited import Edited, comparable
from rlckpt.verify.likeness import Examination, judge, unexamined
from rlckpt.verify.probe.differences import some
from rlckpt.verify.report import Level, StepResult
from rlckpt.verify.stale_keys import with_stale_keys
from rlckpt.verify.subject import Subject

NO_ORIGINAL = StepResult("act", "not run", "nothing to compare with: give --against ORIGINAL")
_TORCH_REFUSES = "Weights only load failed"


@dataclass
class Steps:
    subject: Subject
    original: Examination | None
    history: list[Migration]
    builder: str | None
    """The user's `module:function` to restore into."""
    donors: list[Donor] = field(default_factory=list)
    raised_in: Level | None = None
    """The step in which Ray raised. The later ones would only tell of the same error."""

    def __post_init__(self) -> None:
        for each in self.edits if self.original else ():
            self.original = each.applied_to(self.original or {})

    @property
    def since_the_original(self) -> Declared:
        return Declared.by(self._later_migrations)

    @property
    def edits(self) -> list[Edited]:
        return [*map(Edited.by, self._later_migrations)]

    @property
    def added(self) -> list[Addition]:
        return additions(self._later_migrations)

    @property
    def _later_migrations(self) -> list[Migration]:
        return self.history[(self.original or {}).get("migrations", 0) :]

    def config(self) -> StepResult:
        algorithm, release = self.subject.source.algorithm, self.subject.target.release
        origin = Version(self.history[0]["source"]["ray"]) if self.history else None
        reply = with_stale_keys(self._ask("config"), algorithm, release, origin)
        return self._result("config", reply)

    def load(self) -> StepResult:
        reply = self._ask("load", builder=self.builder, lacking=Declared.by(self.history).lacking)
        own, framework = self.subject.target.interpreter, self.subject.agent.framework
        if own and self.subject.uses_gpu and not local.sees_a_gpu(own, framework):
            problem = f"it needs a GPU, and {own} finds none"
            reply["problems"] = [*reply.get("problems", []), problem]
            reply.setdefault("hint", "rlckpt migrate --cpu, or verify it where it is to run")
        if _TORCH_REFUSES in (reply.get("traceback") or ""):
            reply["hint"] = self._migrating_mends_it
        return self._result("load", reply)

    def act(self) -> StepResult:
        original = self.original
        if original is None:
            return NO_ORIGINAL
        if "answers" not in original:
            return unexamined(original)
        self.subject.notes += original.get("stand_ins", [])
        questions = with_donors(original["answers"], self.donors)
        migrated = self.subject.ask("examine", questions=questions)
        if "answers" not in migrated:
            return step_result("act", migrated)
        result = self._judge(original, comparable(original, migrated, self.edits))
        return including(result, self.donors, migrated)

    def _judge(self, original: Examination, migrated: Examination) -> StepResult:
        if "state" not in original:
            return judge(original, migrated, Declared())
        renamed = renames(original["release"], self.subject.target.release)
        result = judge(original, migrated, self.since_the_original, renamed)
        if result.status == "passed" and not original["answers"]["policies"]:
            return replace(result, summary="no policy is left of it; same counters and settings")
        return result

    def train(self) -> StepResult:
        reply = self._ask("train")
        declared = Declared.for_release(self.history, self.subject.target.release)
        if "error" in reply and declared.gives_up("training"):
            reply = {"not_run": f"an accepted loss: this Ray cannot train it: {reply['error']}"}
        for part, miscounts in reply.get("miscounts", {}).items():
            if miscounts:
                self._weigh(part, miscounts, declared, reply)
        return self._result("train", reply)

    def _weigh(self, part: str, miscounts: list[str], declared: Declared, reply: Reply) -> None:
        """A total that does not go on is a fault, unless Ray does that to the agent it saved."""
        saved_by = self.subject.source.platform.release
        if declared.gives_up(part):
            reply["notes"].append(f"an accepted loss: {miscounts[0]}")
            return
        if not self.history and saved_by.minor == self.subject.target.release.minor:
            reply["notes"].append(f"even on this Ray's own checkpoints: {miscounts[0]}")
        else:
            reply["problems"] += some(miscounts)
        if part == "steps":
            reply["hint"] = self._migrating_mends_it

    @property
    def _migrating_mends_it(self) -> str:
        return f"rlckpt migrate --to {self.subject.target.release.minor} mends that"

    def _ask(self, job: str, **request: object) -> Reply:
        return self.subject.ask(job, questions=(self.original or {}).get("answers"), **request)

    def _result(self, name: Level, reply: Reply) -> StepResult:
        if "error" in reply:
            self.raised_in = name
        return step_result(name, reply)


def step_result(name: Level, reply: Reply) -> StepResult:
    problems = [*filter(None, [reply.get("error")]), *reply.get("problems", [])]
    notes, hint = reply.get("notes", []), reply.get("hint")
    if problems:
        traceback = reply.get("traceback")
        return StepResult(name, "failed", problems[0], problems, notes, hint, traceback)
    if "not_run" in reply:
        return StepResult(name, "not run", reply["not_run"], notes=notes)
    return StepResult(name, "passed", reply["summary"], notes=notes, hint=hint)
