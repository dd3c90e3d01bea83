"""Which differences from the original a migration's record excuses."""

import pytest

from rlckpt.upgrade.overrides import Set
from rlckpt.verify.likeness import Intent, judge

FILTER = {"filter/p/connector/0/count": [128], "filter/p/connector/0/mean": [0.5]}


def portrait(settings=None, state=None, action=1.0):
    answers = {"policies": {"p": {"answers": {"actions": [[action]]}}}, "agents": []}
    inner = {"settings": {"": settings or {}}, "state": state or {}, "moments": {}, "orders": {}}
    return {"answers": answers, "stack": "old", **inner}


def record(**finding):
    return [{"findings": [{"kind": "change", "name": "", "summary": "", **finding}]}]


@pytest.mark.parametrize(
    ("finding", "status"),
    [
        ({"name": "model.max_seq_len", "old": "4", "new": "20"}, "passed"),
        ({"summary": "set model.max_seq_len to 20"}, "passed"),
        ({"summary": "add model.use_lstm to the model"}, "failed"),
        ({"name": "model.max_seq_len", "kind": "note"}, "failed"),
        ({"name": "model.max_seq_len", "old": "4", "new": "4"}, "failed"),
    ],
)
def test_only_a_finding_about_that_very_setting_excuses_it(finding, status):
    before, after = (portrait({"model": {"max_seq_len": length}}) for length in (4, 20))
    assert judge(before, after, Intent.of(record(**finding), {})).status == status


@pytest.mark.parametrize(("epochs", "status"), [(2, "passed"), (30, "failed")])
def test_a_renamed_setting_keeps_its_value(epochs, status):
    before = portrait({"num_sgd_iter": 2})
    after = portrait({"num_sgd_iter": -1, "num_epochs": epochs})
    assert judge(before, after, Intent({"num_sgd_iter": "num_epochs"})).status == status


def test_an_accepted_loss_excuses_its_state_but_never_other_answers():
    intent = Intent.of(record(kind="loss", name="filter-statistics", accepted=True), {})
    assert judge(portrait(state=FILTER), portrait(), Intent({})).status == "failed"
    assert judge(portrait(state=FILTER), portrait(), intent).status == "passed"
    assert judge(portrait(state=FILTER), portrait(action=0.0), intent).status == "failed"


@pytest.mark.parametrize(
    ("name", "place", "status"),
    [
        ("filter-statistics", "policies/p/policy_state.pkl", "passed"),
        ("filter-statistics", "policies/other/policy_state.pkl", "failed"),
        ("observation_filter", "algorithm_state.pkl", "failed"),
    ],
)
def test_a_loss_excuses_only_its_own_part_of_its_own_policy(name, place, status):
    intent = Intent.of(record(kind="loss", name=name, places=[place], accepted=True), {})
    assert judge(portrait(state=FILTER), portrait(), intent).status == status


def test_a_secret_that_differs_is_not_shown():
    before, after = (portrait({"env_config": {"api_token": token}}) for token in ("one", "two"))
    summary = judge(before, after, Intent({})).summary
    assert "env_config.api_token" in summary
    assert "one" not in summary


@pytest.mark.parametrize(("layer", "status"), [("af.net.0", "passed"), ("vf.net.0", "failed")])
def test_a_finding_excuses_only_the_weights_that_it_recomputes(layer, status):
    name = f"weights/p/{layer}.weight"
    before, after = (portrait(state={name: f"<4 values, {it}/{it}>"}) for it in "ab")
    assert judge(before, after, Intent({})).status == "failed"
    assert judge(before, after, Intent.of(record(name="dueling-atoms"), {})).status == status


@pytest.mark.parametrize(("why", "status"), [(Set.WHY, "passed"), ("it was renamed", "failed")])
def test_only_the_user_may_change_the_total_batch(why, status):
    before, after = (portrait({"total_train_batch_size": size}) for size in (4000, 512))
    intent = Intent.of(record(name="train_batch_size", why=why), {})
    assert judge(before, after, intent).status == status


def test_weights_that_took_in_a_slope_are_judged_by_the_answers_alone():
    original, folded = (portrait(state={"weights/p/w": value}) for value in (1.0, 2.0))
    intent = Intent.of(record(name="swish-slope"), {})
    assert judge(original, folded, Intent({})).status == "failed"
    assert judge(original, folded, intent).status == "passed"
    assert judge(original, portrait(state=folded["state"], action=2.0), intent).status == "failed"


@pytest.mark.parametrize(("kept", "status"), [("ab", "passed"), ("a", "failed"), ("cd", "failed")])
def test_only_the_second_half_of_the_weights_is_a_target_network(kept, status):
    before, after = (
        portrait(state={f"weights/p/{it}": f"<4 values, {it}/{it}>" for it in names})
        for names in ("abcd", kept)
    )
    assert judge(before, after, Intent({})).status == "failed"
    assert judge(before, after, Intent.of(record(name="tf-target-network"), {})).status == status
