"""Fuzz a reader: `python tests/fuzz.py TARGET [RUNS] [SEED]`. It prints each kind of fault once.

The targets below damage our own fixtures. Anything but a result, or an error that names the
damage, is a fault; so is a hang. The same seed gives the same inputs. fuzz_guided.py has the
readers of single files.
"""

import json
import pickle
import shutil
import signal
import sys
import tarfile
import tempfile
import traceback
import zipfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from random import Random
from unittest.mock import patch

import mutations
import numpy as np
from conftest import FIXTURES
from experiments import state_file, unpacked

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.agent.layouts.tune_folders import experiment_at
from rlckpt.formats.arrays import as_array, zeros_maker
from rlckpt.formats.blob import FormatError
from rlckpt.formats.graph import Fold, edit_items
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.formats.pickle_stencils import Stencils
from rlckpt.formats.pickle_writer import pickle_chunks, pieces
from rlckpt.formats.values import same
from rlckpt.releases import resolve
from rlckpt.store.record import history_of
from rlckpt.upgrade.experiments.delivery import ExperimentDelivery
from rlckpt.upgrade.experiments.plan import plan_experiment
from rlckpt.upgrade.new_stack.own_module import Outline, OwnModules
from rlckpt.upgrade.plan import Options, plan
from rlckpt.verify import declared, donors, own_modules

PATIENCE = 20
"""Seconds of CPU."""
refusals = []
EXPERIMENTS = ("2.5.1-grid", "2.5.1-pbt", "2.6.3-grid", "2.9.0-optuna", "2.9.0-asha", "2.40.0-pbt")


@contextmanager
def damaged(file, random, mutate=mutations.of_file):
    whole = file.read_bytes()
    file.write_bytes(mutate(whole, random))
    try:
        yield
    finally:
        file.write_bytes(whole)


def attempt(*jobs):
    for job in jobs:
        try:
            job()
        except rlckpt.RlckptError as error:
            if "report it" in (error.hint or "") or "not as Tune saves it" in str(error):
                raise
            refusals.append(str(error))


def of_a_line(log, random):
    lines = log.splitlines() or [b"{}"]
    lines[at] = mutations.of_file(lines[at := random.randrange(len(lines))], random)
    return b"\n".join(lines)


def tune(folder, names=EXPERIMENTS):
    """Tune's state and logs. The checkpoints are read, but not migrated."""
    experiments = [unpacked(name, folder / name) for name in names]

    def migrate(experiment, output):
        if planned := plan_experiment(experiment_at(experiment), Options(to="2.61"), output):
            assert planned.blocked or not output or ExperimentDelivery(planned, output).to_mirror()

    def run(random):
        top, output = random.choice(experiments), folder / "out"
        others = [*top.glob("*-state-*"), *top.glob("*_state-*"), *top.glob("tuner.pkl")]
        logs = [*top.glob("*/result.json"), *top.glob("*/params.json")]
        (files,) = random.choices([[state_file(top)], others, logs], [5, 4, 1])
        file = random.choice(sorted(files))
        jobs = [partial(migrate, top, output if random.random() < 0.7 else None)]
        if files is logs or random.random() < 0.2:
            jobs += [partial(rlckpt.inspect_trials, top), partial(rlckpt.pick, top, "latest")]
            jobs += [partial(rlckpt.pick, top, "max:episode_reward_mean")]
        shutil.rmtree(output, ignore_errors=True)
        with damaged(file, random, of_a_line if file.name == "result.json" else mutations.of_file):
            attempt(*jobs)

    return run


def records(folder):
    """Those of a migration, in both formats, as each command reads them."""
    league, donor = FIXTURES / "edits/2.61.0/ppo-rivals", FIXTURES / "2.5.1/ppo-multi-agent"
    edits = {"add_policies": {"guard": donor}, "rename_policies": {"rival_1": "b"}}
    options = {"output": folder / "2", "strip": ["optimizer"], "settings": {"lr": 0.1}, **edits}
    rlckpt.migrate(league, **options)
    shutil.copytree(Path(__file__).with_name("records") / "format-1", folder / "1")

    def as_verify(root):
        declared.require_sound(history := history_of(Checkpoint.open(root)), root)
        declared.Declared.for_release(history, resolve("2.61")).gives_up("filter")
        declared.Declared.by(history).changes_setting("lr", {})
        return [(each.path, each.declared) for each in donors.additions(history)]

    def run(random):
        root = folder / random.choice("122")
        slow = [
            partial(rlckpt.inspect, root),
            partial(rlckpt.migrate, root, to="2.61", dry_run=True),
            partial(rlckpt.migrate, root, dry_run=True, in_place=True, strip="optimizer"),
        ]
        with damaged(root / "rlckpt_migration.json", random):
            attempt(partial(as_verify, root), random.choice(slow))

    return run


def mirrors(folder):
    """The records of an experiment and of a mirror, as a rerun and a second hop read them."""
    source, output = unpacked("2.40.0-grid", folder), folder / "out"
    for checkpoint in sorted(source.glob("*/checkpoint_*"))[1:]:
        shutil.rmtree(checkpoint)
    rlckpt.migrate_tree(source, to="2.49", output=output)
    files = sorted(output.rglob("rlckpt_*.json"))

    def migrate(*path, **options):
        for failure in rlckpt.migrate_tree(*path, dry_run=True, **options).failures:
            assert "report it" not in (failure.hint or ""), failure.error

    def run(random):
        with damaged(random.choice(files), random):
            again = partial(migrate, source, to="2.49", output=output)
            attempt(random.choice([again, partial(migrate, output, to="2.61")]))

    return run


def archives(folder):
    top = FIXTURES / "2.2.0/ppo-policy"
    for ending, method in {"stored.zip": zipfile.ZIP_STORED, "zip": zipfile.ZIP_DEFLATED}.items():
        with zipfile.ZipFile(folder / f"a.{ending}", "w", method) as made:
            for file in sorted(top.iterdir()):
                made.writestr(zipfile.ZipInfo(f"é/{file.name}"), file.read_bytes(), method)
    for ending in ("", "gz", "bz2", "xz"):
        with tarfile.open(folder / f"a.tar.{ending}".rstrip("."), f"w:{ending}") as made:
            made.add(top, "é" * 60)
    whole = sorted(folder.iterdir())

    def run(random):
        data = (file := random.choice(whole)).read_bytes()
        # Headers lie at both ends.
        cut = random.choice([slice(0, 1600), slice(-400, None), slice(None)])
        changed = bytearray(data)
        changed[cut] = mutations.of_bytes(data[cut], random)
        (copy := folder / f"{random.random()}{file.name}").write_bytes(changed)
        attempt(partial(rlckpt.inspect, copy))
        copy.unlink()

    return run


def notebooks(folder):
    cells = [
        ["%pip install ray\n", "from ray.rllib.agents.ppo import PPOTrainer  # é\n"],
        ["%%time\n", "PPOTrainer(config={'num_workers': 2}).train()['episode_reward_mean']"],
    ]
    listed = [{"cell_type": "code", "outputs": [], "source": each} for each in cells]
    listed.append({"cell_type": "markdown", "metadata": {"source": "x"}, "source": "# Title"})
    whole = json.dumps({"cells": listed, "nbformat": 4}, indent=1, ensure_ascii=False).encode()
    file = folder / "train.ipynb"

    def run(random):
        data = random.choice([mutations.of_file, mutations.of_bytes])(whole, random)
        file.write_bytes(data)
        attempt(partial(rlckpt.port, file, to="2.61", from_release="1.13", write=True))
        if file.read_bytes() != data:
            assert len(json.loads(file.read_bytes())["cells"]) == len(json.loads(data)["cells"])

    return run


def module_maps(folder):
    """The module is outlined as the policy's own network, so that no Ray has to build it."""
    root, file = FIXTURES / "2.5.1/ppo-filter", folder / "map.json"
    weights = Agent.open(root).policies[0].weights
    zeros = {name: np.zeros(each.shape, "f4") for name, each in weights.items()}
    entry = {"model_config": {"width": [8]}, "weights": {name: name for name in zeros}}
    file.write_text(json.dumps({"default_policy": entry}))

    def convert():
        own = OwnModules(
            {"": "mine:Module"},
            own_modules.read_map(file),
            lambda *recipe: Outline(zeros, [*zeros], {}),
            {"default_policy": [[*zeros]]},
        )
        plan(Checkpoint.open(root), Options(to="2.61", stack="new", modules=own))
        json.dumps([own.recorded, own.map])

    def run(random):
        with damaged(file, random):
            attempt(convert)

    return run


class Step(dict):
    pass


def stencils(folder):
    """A damaged replay buffer has to come out as it does when each step is parsed."""
    steps = [Step(obs=np.full(3, n, "f4"), note=b"%b") for n in range(1040)]
    zeros = zeros_maker("<i8")
    for number, step in enumerate(steps):
        step.count = 1 + number % 2
    wholes = [pickle.dumps({"steps": steps}, protocol) for protocol in (4, 5)]

    def edit(step):
        if array := as_array(getattr(step, "entries", {}).get("obs")):
            step.entries["t"] = zeros((len(array.shape),))

    def rewritten(data):
        with suppress(FormatError):
            graph = read_pickle(data, {"steps"})
            if type(graph.value) is dict and type(held := graph.value.get("steps")) is list:
                # Only the skipped ones, which is quicker.
                edit_items([each for each in held if type(each) is Fold], edit)
                return b"".join(pieces(pickle_chunks(graph, {"steps"})))
        return None

    def run(random):
        whole = random.choice(wholes)
        start = len(whole) * 1003 // len(steps)
        data = whole[:start] + mutations.of_bytes(whole[start:], random)
        quick = rewritten(data)
        with patch.object(Stencils, "edited", return_value=None):
            slow = rewritten(data)
        assert (quick is None) == (slow is None)
        assert quick == slow or same(*(read_pickle(x).value["steps"][1000:] for x in (quick, slow)))

    return run


TARGETS = {
    each.__name__: each
    for each in (tune, records, mirrors, archives, notebooks, module_maps, stencils)
}


class Hang(BaseException):
    pass


def faults(target, folder, seeds):
    """By the place of each kind, the first seed that shows it and its traceback."""

    def give_up(*frame):
        raise Hang

    run, found = target(folder), {}
    signal.signal(signal.SIGVTALRM, give_up)
    for seed in seeds:
        signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
        try:
            run(Random(seed))
        except (Exception, Hang) as error:
            last = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1:]
            place = f"{type(error).__name__} at {[(each.filename, each.lineno) for each in last]}"
            found.setdefault(place, f"seed {seed}\n{traceback.format_exc(-3)}")
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return found


def main(name, runs="1000", seed="1"):
    with tempfile.TemporaryDirectory() as folder:
        found = faults(TARGETS[name], Path(folder), range(int(seed), int(seed) + int(runs)))
    print(*found.values(), sep="\n")
    print(f"{name}: {runs} inputs, {len(refusals)} refusals, {len(found)} kinds of fault")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
