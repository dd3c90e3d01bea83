"""Generate a release's facts, and list what still lacks a rule."""

from __future__ import annotations

import datetime
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.version import Version

from rlckpt.errors import RlckptError
from rlckpt.releases import Release, known, resolve, store
from rlckpt.releases.patches import Tree
from rlckpt.upgrade.registry import migration_to
from rlckpt.verify import environments, probe
from rlckpt.verify.environments import Progress
from rlckpt.verify.requirements import dotted
from rlckpt.verify.uv import Uv, UvError
from tools.facts.catalog import Catalog
from tools.facts.completeness import changes_in, unaccounted
from tools.facts.interface_changes import unaccounted_in
from tools.facts.sources import Package

_PROBE = Path(__file__).with_name("probe") / "algorithms.py"
_PROBE_SECONDS = 900
_OLDEST_PYTHON = 7
_WHEELS_THAT_FAIL = {("2.3", "3.11"), ("2.4", "3.11")}  # They install, and RLlib raises on import.


@dataclass(frozen=True)
class FactsReport:
    release: str
    module: str
    """Where its rules belong."""
    algorithms: list[str]
    unbuilt: dict[str, str]
    """Ray's error for each algorithm that is in the package, yet does not count."""
    unaccounted: list[str]


def facts(
    version: str,
    *,
    generate: bool = True,
    date: datetime.date | None = None,
    progress: Progress = lambda message: None,
) -> FactsReport:
    """Write the facts of Ray `version`, released on `date`, into the package's data."""
    unbuilt = {}
    if generate:
        release = _to_generate(version, date)
        unbuilt, version = _generate(release, progress), str(release)
    release = resolve(version)
    name = f"ray_{release.minor.replace('.', '_')}"
    rules = migration_to(release) if find_spec(f"rlckpt.migrations.{name}") else ()
    lacking = [str(change) for change in unaccounted(changes_in(release), rules)]
    lacking += unaccounted_in(release) if rules else []
    module = f"migrations/{name}.py"
    return FactsReport(str(release), module, list(release.algorithms), unbuilt, lacking)


def _to_generate(text: str, date: datetime.date | None) -> Release:
    """As much of a release as building its environment takes."""
    if not re.fullmatch(r"\d+\.\d+(\.\d+)?", text):
        raise RlckptError(f"{text!r} is not a Ray version", hint="name a release like 2.62.0")
    version = Version(text if text.count(".") == 2 else f"{text}.0")
    if version in (release.version for release in known()):
        return resolve(text)
    latest = known()[-1]
    minor = [release for release in known() if release.version.release[:2] == version.release[:2]]
    if version.micro and not minor:
        first = f"{version.major}.{version.minor}.0"
        raise RlckptError(f"Ray {first} has no facts yet", hint=f"generate those of {first} first")
    like = minor[-1] if minor else latest
    day = date or datetime.date.today()
    return Release(version, day, "", like.pythons, {}, like.numpy_majors, {})


def _generate(release: Release, progress: Progress) -> dict[str, str]:
    progress(f"Looking up the wheels of Ray {release}")
    pythons = _pythons(release)
    release = replace(release, pythons=pythons)
    interpreter = environments.ensure(release, progress=progress)
    progress("Building every algorithm")
    probed = run_probe(interpreter)
    progress("Reading the source")
    entry = {
        "date": release.date.isoformat(),
        "commit": probed["commit"],
        "pythons": [dotted(python) for python in pythons],
        "libraries": probed["libraries"],
        "numpy_majors": sorted(
            {*release.numpy_majors, Version(probed["libraries"]["numpy"]).major}
        ),
    }
    catalog = Catalog.shipped()
    catalog.add(release.version, entry, probed, Package(Path(probed["package"])))
    catalog.write(store.DATA)
    store.forget()
    known.cache_clear()
    return {
        name: "; ".join(dict.fromkeys(found["errors"].values()))
        for name, found in probed["algorithms"].items()
        if not found["stacks"]
    }


def _pythons(release: Release) -> list[tuple[int, int]]:
    """From the wheels' tags: a release's metadata admits Pythons that it has no wheel for."""
    newest = max(python[1] for each in known() for python in each.pythons)
    with TemporaryDirectory() as scratch:
        uv = Uv(Path(scratch, "environment"))
        try:
            uv.create(sys.executable)
            found = [
                (3, minor)
                for minor in range(_OLDEST_PYTHON, newest + 2)
                if (release.minor, f"3.{minor}") not in _WHEELS_THAT_FAIL
                and uv.has_wheel(f"ray=={release}", f"3.{minor}")
            ]
        except UvError as error:
            raise RlckptError(
                f"cannot look up Ray {release}: {error.summary}",
                hint="check your network, and pip's and uv's index settings",
            ) from error
    if not found:
        raise RlckptError(
            f"the package index has no wheel of Ray {release}",
            hint="pip index versions ray lists the releases",
        )
    return found


def run_probe(interpreter: Path) -> Tree:
    """What the Ray under `interpreter` says of its algorithms and their configs."""
    with TemporaryDirectory() as scratch:
        output = Path(scratch, "facts.json")
        helpers = os.path.dirname(probe.__file__)
        result = subprocess.run(
            [interpreter, _PROBE, output],
            cwd=scratch,
            env={**os.environ, "HOME": scratch, "OMP_NUM_THREADS": "1", "PYTHONPATH": helpers},
            capture_output=True,
            text=True,
            timeout=_PROBE_SECONDS,
        )
        if result.returncode:
            last_words = result.stderr.strip().rpartition("\n")[2]
            raise RlckptError(
                f"the facts probe failed under {interpreter}: {last_words}",
                hint=f"for the traceback: PYTHONPATH={helpers} {interpreter} {_PROBE} facts.json",
            )
        return dict(json.loads(output.read_bytes()))
