"""How many of Ray's own example scripts run on the latest Ray, before and after `port`.

    python benchmarks/port_examples.py FOLDER [RELEASE ...]

The scripts are read from each release's wheel. Answers are kept in FOLDER, so a run that is cut
short goes on where it stopped, and a script is run again only when its ported text changes. Run it
without a network, as under `unshare --net`, once the environments are built.
"""

import ast
import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import rlckpt
from rlckpt.findings import Kind
from rlckpt.releases import resolve
from rlckpt.verify.environments import ensure
from rlckpt.verify.probe import no_cluster

RELEASES, TARGET = ("2.5.1", "2.9.0", "2.24.0", "2.40.0"), "2.61.0"
CHILD = Path(__file__).with_name("port_examples_child.py")
# These would contact a service, download something, log to a tracker or start another program.
LEFT_OUT = re.compile(
    r"import (requests|urllib|socket|subprocess|wandb|mlflow)|Wandb|Comet|ray\.serve|import serve"
    r"|s3://|gs://|os\.system|rmtree|Policy(Client|Server)|Unity3D|sumo|[mM]obile[nN]et"
)
NEW_STACK = "--enable-new-api-stack"


def run(folder, release, scripts):
    """`scripts` gives the arguments of each."""
    answers = {}
    for script, arguments in scripts.items():
        digest = hashlib.sha256(repr((script.read_bytes(), [*arguments])).encode()).hexdigest()[:12]
        answers[script] = folder / "answers" / f"{script.stem}-{release}-{digest}.json"
    if jobs := [(str(s), scripts[s], str(a)) for s, a in answers.items() if not a.exists()]:
        (folder / "jobs.json").write_text(json.dumps(jobs))
        settings = {"HOME": str(folder / "home"), "TMPDIR": str(folder / "home")}
        settings |= {"PATH": os.environ["PATH"], "OMP_NUM_THREADS": "1", "SDL_VIDEODRIVER": "dummy"}
        settings["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
        command = [ensure(resolve(release)), CHILD, folder / "jobs.json", no_cluster.__file__]
        subprocess.run(command, env=settings, stdin=subprocess.DEVNULL, check=True)
    return {script: json.loads(answer.read_text()) for script, answer in answers.items()}


def scripts_of(release, folder):
    """Copies, since Python would put a script's own folder on the path."""
    top = next(ensure(resolve(release)).parents[1].glob("lib/*/site-packages/ray/rllib/examples"))
    for path in sorted(top.rglob("*.py")):
        text = path.read_text()
        if "\nif __name__" in text and not LEFT_OUT.search(text):
            copy = folder / release / "-".join(path.relative_to(top).parts)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(text)
            yield copy


def working(folder, release):
    """Those that run under their own Ray: as they are, or else with the flag that they ask for."""
    own = run(folder, release, dict.fromkeys(scripts_of(release, folder / "original"), ()))
    asking = [s for s in own if own[s]["error"] and NEW_STACK in s.read_text()]
    own |= run(folder, release, dict.fromkeys(asking, (NEW_STACK,)))
    return len(own), [script for script in own if not own[script]["error"]]


def explained(script, failure, findings):
    """Where `port` has left a finding: in a statement that was running, elsewhere, or nowhere."""
    lines = {each.line for each in findings if each.kind is Kind.BLOCKER}
    simple = (n for n in ast.walk(ast.parse(script.read_text())) if isinstance(n, ast.stmt))
    spans = [range(n.lineno, n.end_lineno + 1) for n in simple if not hasattr(n, "body")]
    running = [span for span in spans if any(line in span for line in failure["lines"])]
    if any(lines.intersection(span) for span in [*running, failure["lines"]]):
        return "a finding at that line"
    return "a finding elsewhere" if lines else "no finding"


def main(folder, *releases):
    folder = Path(folder).resolve()
    for name in ("answers", "home"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for release in releases or RELEASES:
        tried, scripts = working(folder, release)
        findings = {}
        for script in scripts:
            copy = folder / "ported" / release / script.stem / script.name
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(script.read_bytes())
            findings[copy] = rlckpt.port(copy, from_release=release, to=TARGET, write=True).findings
        answers = run(folder, TARGET, dict.fromkeys([*scripts, *findings], ()))
        before = sum(not answers[script]["error"] for script in scripts)
        failed = {script: answers[script] for script in findings if answers[script]["error"]}
        after = len(scripts) - len(failed)
        print(f"{release}: {tried} tried, {len(scripts)} run; on {TARGET} {before} -> {after}")
        for script, failure in failed.items():
            why = explained(script, failure, findings[script])
            print(f"  {script.stem}:{failure['lines'][-1:]} {why}: {failure['error'][:150]!r}")


if __name__ == "__main__":
    main(*sys.argv[1:])
