"""Set the episodes that two agents played side by side."""

from __future__ import annotations

from typing import Any

from rlckpt.verify.child import Reply
from rlckpt.verify.probe.acting_compare import TOLERANCE, largest_difference
from rlckpt.verify.probe.differences import same, some
from rlckpt.verify.report import Episode, EpisodesResult, Score, Status

PLAY = "episodes.play"
"""The probe's job."""
_Played = dict[str, Any]


def side_by_side(original: Reply | None, played: Reply) -> EpisodesResult:
    """Only other actions on the very same observations fail: an environment may ignore its seed."""
    if original is not None and "episodes" not in original:
        return _unplayed(original, "the original: ", failed=False)
    if "episodes" not in played:
        return _unplayed(played, "", failed="error" in played)
    scores = [_score(each) for each in played["episodes"]]
    notes = [
        f"episode {seed} was cut off after {score.length} steps"
        for seed, score in enumerate(scores)
        if not played["episodes"][seed]["ended"]
    ]
    if original is None:
        episodes = [Episode(seed, None, score) for seed, score in enumerate(scores)]
        return EpisodesResult("passed", f"mean return {_mean(scores):g}", episodes, some(notes))

    references = [_score(each) for each in original["episodes"]]
    episodes = [Episode(seed, references[seed], score) for seed, score in enumerate(scores)]
    means = f"mean return {_mean(scores):g}, and the original's {_mean(references):g}"
    for seed, (before, after) in enumerate(
        zip(original["episodes"], played["episodes"], strict=True)
    ):
        step, is_the_agents = _parting(before, after)
        if is_the_agents:
            summary = (
                f"{means}: in episode {seed}, step {step}, it sees the same and acts otherwise"
            )
            return EpisodesResult("failed", summary, episodes, some(notes))
        if not same(before["returns"], after["returns"], TOLERANCE):
            cause = f"the actions agree until the environment goes another way at step {step}"
            notes.append(f"episode {seed}: {cause if step else 'the environment ignores its seed'}")
    return EpisodesResult("passed", means, episodes, some(notes))


def _parting(before: _Played, after: _Played) -> tuple[int, bool]:
    """The first step at which two episodes differ, and whether the actions did so first."""
    shared = min(len(before["actions"]), len(after["actions"]))
    for step in range(shared):
        if before["observations"][step] != after["observations"][step]:
            return step, False
        old, new = before["actions"][step], after["actions"][step]
        if any(largest_difference(old[seat], new[seat]) > TOLERANCE for seat in old if seat in new):
            return step, True
    return shared, False


def _score(played: _Played) -> Score:
    return Score(sum(played["returns"].values()), played["returns"], len(played["actions"]))


def _mean(scores: list[Score]) -> float:
    return sum(score.total for score in scores) / len(scores)


def _unplayed(reply: Reply, whose: str, *, failed: bool) -> EpisodesResult:
    reason = whose + (reply.get("error") or reply["not_run"])
    status: Status = "failed" if failed else "not run"
    return EpisodesResult(status, reason, hint=reply.get("hint"), traceback=reply.get("traceback"))
