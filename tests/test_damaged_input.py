"""Damage gets an error that names it. fuzz.py has the long runs of what is a quick slice here."""

import json
from functools import partial

import fuzz
import pytest
from conftest import FIXTURES
from experiments import state_file, unpacked

import rlckpt
from rlckpt.verify.declared import require_sound

SLICE = {
    "tune": (partial(fuzz.tune, names=["2.5.1-pbt", "2.9.0-optuna"]), 20),
    "records": (fuzz.records, 40),
    "mirrors": (fuzz.mirrors, 8),
    "archives": (fuzz.archives, 200),
    "notebooks": (fuzz.notebooks, 60),
    "module_maps": (fuzz.module_maps, 15),
    "stencils": (fuzz.stencils, 20),
}


@pytest.mark.parametrize("name", fuzz.TARGETS)
def test_seeded_damage_is_survived(name, tmp_path):
    target, runs = SLICE[name]
    assert fuzz.faults(target, tmp_path, range(runs)) == {}


def test_the_fuzzer_sees_a_crash_a_plea_and_a_hang(tmp_path, monkeypatch):
    def plead():
        raise rlckpt.RlckptError("it failed", hint="please report it")

    jobs = iter([lambda: {}[0], plead, lambda: [0 for _ in iter(int, 1) if _], lambda: None])
    monkeypatch.setattr(fuzz, "PATIENCE", 0.05)
    found = fuzz.faults(lambda folder: lambda random: fuzz.attempt(next(jobs)), tmp_path, range(4))
    assert [place.split()[0] for place in found] == ["KeyError", "RlckptError", "Hang"]


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda trial: trial.pop("num_failures"), "a trial of Tune's lacks num_failures"),
        (lambda trial: trial.pop("status"), "a trial of Tune's lacks status"),
        (lambda trial: trial.update(sync_config=1), "a trial of Tune's has a damaged sync_config"),
    ],
)
def test_a_damaged_trial_is_named(damage, named, tmp_path):
    file = state_file(experiment := unpacked("2.5.1-pbt", tmp_path))
    state = json.loads(file.read_bytes())
    damage(trial := json.loads(state["checkpoints"][0]))
    state["checkpoints"][0] = json.dumps(trial)
    file.write_text(json.dumps(state))
    (failure,) = rlckpt.migrate_tree(experiment, to="2.61", dry_run=True).failures
    assert failure.error.endswith(named)
    assert failure.hint.startswith("copy it again")


def test_a_trials_damaged_storage_is_named(tmp_path):
    file = state_file(experiment := unpacked("2.9.0-asha", tmp_path))
    state = json.loads(file.read_bytes())
    for texts in state["trial_data"]:
        texts[0] = json.dumps(json.loads(texts[0]) | {"storage": [1]})
    file.write_text(json.dumps(state))
    (failure,) = rlckpt.migrate_tree(experiment, to="2.61", dry_run=True).failures
    assert failure.error.endswith(f"{file.name}: a storage context of Tune's is damaged")


def test_a_damaged_record_is_named(tmp_path):
    output = rlckpt.migrate(FIXTURES / "2.5.1/dqn", to="2.9", output=tmp_path / "out").output
    record = json.loads((file := output / "rlckpt_migration.json").read_bytes())
    record["migrations"][0]["findings"][0]["edits"] = [{"subject": "settings"}]
    with pytest.raises(rlckpt.RlckptError, match=r"a migration lacks findings\.edits\.key$"):
        require_sound(record["migrations"], output)
    record["migrations"][0]["findings"][0] = {"kind": "change", "name": "lr", "old": []}
    with pytest.raises(rlckpt.RlckptError, match=r"a migration has a damaged findings\.old$"):
        require_sound(record["migrations"], output)
    record["migrations"][0]["target"]["python"] = True
    file.write_text(json.dumps(record))
    with pytest.raises(rlckpt.RlckptError, match=r"has a damaged migrations\.target\.python"):
        rlckpt.inspect(output)
