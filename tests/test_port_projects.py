"""Whole projects: `port --write`, then `migrate --source`, and stock Ray runs the result."""

import json
import shutil
import sys
from pathlib import Path

import cluster
import numpy as np
import pytest

import rlckpt
from rlckpt.releases import resolve
from rlckpt.verify.environments import ensure

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))
from make_projects import ON_A_CLUSTER, PROJECTS, run_scripts, serving

NAMES = sorted(path.name for path in PROJECTS.iterdir())
TARGET = "2.61"
LOSSES = {"two-agents": ["lifetime-sums"]}


def carried(name, folder):
    """A copy of the project, ported, with its checkpoint migrated to `migrated`."""
    project = Path(shutil.copytree(PROJECTS / name, folder / name))
    assert rlckpt.port(project, to=TARGET, write=True).passed
    options = {"to": TARGET, "python": "3.11", "source": project}
    options["accept"] = LOSSES.get(name, ())
    report = rlckpt.migrate(project / "checkpoint", output=project / "migrated", **options)
    assert [each.summary for each in report.findings if each.blocks] == []
    return project


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    """The last line of each script, all from one start of Ray."""
    folder, commands = tmp_path_factory.mktemp("projects"), {}
    for name in NAMES:
        project = carried(name, folder)
        commands[name, "serve"] = [project, *serving(project, "migrated")]
        if name not in ON_A_CLUSTER:
            commands[name, "train"] = [project, "train.py", "later", "migrated"]
    outputs = run_scripts(ensure(resolve(TARGET)), list(commands.values()), folder)
    return dict(zip(commands, outputs, strict=True))


@pytest.mark.ray
@pytest.mark.parametrize("name", NAMES)
def test_it_gives_the_same_answers(printed, name):
    output = printed[name, "serve"]
    assert "Traceback" not in output, output
    expected = json.loads((PROJECTS / name / "answers.json").read_text())
    np.testing.assert_allclose(json.loads(output.splitlines()[-1]), expected, atol=1e-5)


@pytest.mark.ray
@pytest.mark.parametrize("name", [name for name in NAMES if name not in ON_A_CLUSTER])
def test_it_trains_on(printed, name):
    output = printed[name, "train"]
    assert output.splitlines()[-1] == "2", output


@pytest.mark.ray
@pytest.mark.matrix
@pytest.mark.parametrize("name", ON_A_CLUSTER)
def test_tune_stops_by_the_ported_metric(name, tmp_path):
    project = carried(name, tmp_path)
    done = cluster.run(
        ensure(resolve(TARGET)), "train.py", "later", "migrated", cwd=project, timeout=90
    )
    assert done.stdout.splitlines()[-1] == "2"
