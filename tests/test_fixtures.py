"""The committed fixtures, and the matrix's own judgement. None of this runs Ray."""

import copy
import re

import pytest
from conftest import FIXTURES
from matrix.cells import all_cells
from matrix.page import render
from matrix.proof import Result, file_differences, stored_answers
from recipes import names_for

import rlckpt
from rlckpt.releases import resolve
from rlckpt.verify.probe.acting_compare import compare

CHECKPOINTS = sorted(path for path in FIXTURES.glob("[0-9]*/*") if path.is_dir())
FILES = [path for path in FIXTURES.glob("[0-9]*/**/*") if path.is_file()]


def test_the_folder_stays_under_25_megabytes():
    assert sum(path.stat().st_size for path in FILES) < 25e6


def test_each_fixture_has_a_recipe_and_answers():
    for checkpoint in CHECKPOINTS:
        assert checkpoint.name in names_for(resolve(checkpoint.parent.name).version.release[:2])
        policies = stored_answers(checkpoint)["policies"].values()
        assert policies and all(policy["answers"]["actions"] for policy in policies)


def test_no_fixture_names_a_folder_of_the_machine_that_made_it():
    folders = re.compile(rb"(?<![\w.-])/(?:home|root|Users|work|opt|usr)/")
    assert [path for path in FILES if folders.search(path.read_bytes())] == []


def differing(expected, actual):
    return [(found.subject, found.quantity) for found in compare(expected, actual) if found.matters]


@pytest.fixture
def team():
    expected = stored_answers(FIXTURES / "2.5.1" / "ppo-multi-agent")
    return expected, copy.deepcopy(expected)


@pytest.mark.parametrize("shift", [1e-3, float("nan"), float("inf")])
def test_one_changed_number_is_a_difference(team, shift):
    expected, actual = team
    actual["policies"]["guard"]["answers"]["values"][-1][0] += 1e-6
    assert differing(expected, actual) == []
    actual["policies"]["guard"]["answers"]["values"][-1][0] += shift
    assert differing(expected, actual) == [("policy guard", "values")]


def test_a_lost_policy_and_a_remapped_agent_are_differences(team):
    expected, actual = team
    del actual["policies"]["scout"]
    actual["agents"][0][1][-1] = "scout"
    assert differing(expected, actual) == [
        ("policy scout", "policies"),
        ("agent guard_0", "policies"),
    ]


def test_the_two_hop_check_names_a_setting_that_differs(tmp_path):
    def migrated(name, **settings):
        dqn = FIXTURES / "2.5.1" / "dqn"
        return rlckpt.migrate(dqn, to="2.9", output=tmp_path / name, settings=settings).output

    assert file_differences(migrated("one"), migrated("same")) == []
    found = file_differences(tmp_path / "one", migrated("other", gamma=0.5))
    assert "algorithm_state.pkl/config/gamma is 0.95 or 0.5" in found


def test_the_page_shows_each_verdict_with_its_reason():
    results = dict.fromkeys(all_cells())
    first, second = list(results)[:2]
    results |= {first: Result("passed"), second: Result("blocked", "no such algorithm")}
    page = render(results)
    assert "| 2.4.0 | `ppo-filter` | passed | blocked (1) |" in page
    assert "\n1. no such algorithm\n" in page
    assert f"| No result is stored. | {len(set(map(str, results))) - 2} |" in page
