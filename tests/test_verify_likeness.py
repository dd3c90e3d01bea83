"""Which differences from the original a migration's record excuses."""

import pytest

from rlckpt.verify.declared import Declared
from rlckpt.verify.likeness import judge, unexamined

FILTER = {"filter/p/connector/0/count": [128], "filter/p/connector/0/mean": [0.5]}


def agent(settings=None, state=None, action=1.0):
    answers = {"policies": {"p": {"answers": {"actions": [[action]]}}}, "agents": []}
    inner = {"settings": {"": settings or {}}, "state": state or {}, "moments": {}, "orders": {}}
    return {"answers": answers, "stack": "old", **inner}


def record(**finding):
    return [{"findings": [{"kind": "change", "name": "", "summary": "", "edits": [], **finding}]}]


def edit(key, old="4", new="20", subject="settings"):
    return {"edits": [{"subject": subject, "key": key, "old": old, "new": new}]}


@pytest.mark.parametrize(
    ("finding", "status"),
    [
        (edit("model.max_seq_len"), "passed"),
        (edit("model"), "passed"),
        (edit("model.max_seq"), "failed"),
        (edit("max_seq_len"), "failed"),
        (edit("model.max_seq_len", new="4"), "failed"),
        (edit("model.max_seq_len", old=None), "passed"),
        ({**edit("model.max_seq_len", old=None), "kind": "tidy"}, "failed"),
        (edit("model.max_seq_len", old="-1", new=None), "failed"),
        (edit("model.max_seq_len", old="***", new="***"), "passed"),
        (edit("model.max_seq_len", subject="weights"), "failed"),
        ({"name": "model.max_seq_len", "summary": "set model.max_seq_len to 20"}, "failed"),
    ],
)
def test_only_an_edit_of_that_very_setting_excuses_it(finding, status):
    before, after = (agent({"model": {"max_seq_len": length}}) for length in (4, 20))
    assert judge(before, after, Declared.by(record(**finding))).status == status


@pytest.mark.parametrize(
    ("finding", "settings"),
    [
        ({"name": "gamma", "old": "0.95", "new": "0.9"}, {"gamma"}),
        ({"name": "gamma", "old": "0.9", "new": "0.9"}, set()),
        ({"name": "gamma", "kind": "note"}, set()),
        ({"name": "lstm", "summary": "set model.max_seq_len to 20"}, {"lstm", "model.max_seq_len"}),
        ({"name": "max_seq_len", "old": "4", "new": "20"}, {"max_seq_len", "*.max_seq_len"}),
        ({"name": "labels", "summary": "label each optimizer with its module"}, {"labels"}),
    ],
)
def test_a_finding_of_record_format_1_is_read_as_edits(finding, settings):
    history = [{"findings": [{"kind": "change", "summary": "", **finding}]}]
    assert Declared.by(history).settings == settings


@pytest.mark.parametrize(
    ("before", "status"), [(None, "failed"), ("-1", "failed"), ("9", "passed")]
)
def test_a_rename_excuses_nothing_unless_it_overwrote_a_value(before, status):
    edits = [*edit("num_sgd_iter", "2", None)["edits"], *edit("num_epochs", before, "2")["edits"]]
    declared = Declared.by(record(edits=edits))
    assert judge(agent({"num_epochs": 9}), agent({"num_epochs": 2}), declared).status == status


def test_an_edit_follows_its_setting_through_a_later_rename():
    before, after = agent({"_dict": {"max_seq_len": 4}}), agent({"_config": {"max_seq_len": 20}})
    declared = Declared.by(record(**edit("_dict.max_seq_len")))
    assert judge(before, after, Declared(), {"_dict": "_config"}).status == "failed"
    assert judge(before, after, declared, {"_dict": "_config"}).status == "passed"


def test_a_class_that_is_named_as_text_may_have_moved():
    before, after = (agent({"buffer": {"type": f"ray.{it}.Buffer"}}) for it in ("old", "new"))
    moved = edit("type", "'ray.old.Buffer'", "'ray.new.Buffer'", subject="names")
    assert judge(before, after, Declared()).status == "failed"
    assert judge(before, after, Declared.by(record(**moved))).status == "passed"


@pytest.mark.parametrize(("epochs", "status"), [(2, "passed"), (30, "failed")])
def test_a_renamed_setting_keeps_its_value(epochs, status):
    before = agent({"num_sgd_iter": 2})
    after = agent({"num_sgd_iter": -1, "num_epochs": epochs})
    assert judge(before, after, Declared(), {"num_sgd_iter": "num_epochs"}).status == status


def test_an_accepted_loss_excuses_its_state_but_never_other_answers():
    declared = Declared.by(record(kind="loss", name="filter-statistics", accepted=True))
    assert judge(agent(state=FILTER), agent(), Declared()).status == "failed"
    assert judge(agent(state=FILTER), agent(), declared).status == "passed"
    assert judge(agent(state=FILTER), agent(action=0.0), declared).status == "failed"


@pytest.mark.parametrize(
    ("name", "place", "status"),
    [
        ("filter-statistics", "policies/p/policy_state.pkl", "passed"),
        ("filter-statistics", "policies/other/policy_state.pkl", "failed"),
        ("observation_filter", "algorithm_state.pkl", "failed"),
    ],
)
def test_a_loss_excuses_only_its_own_part_of_its_own_policy(name, place, status):
    declared = Declared.by(record(kind="loss", name=name, places=[place], accepted=True))
    assert judge(agent(state=FILTER), agent(), declared).status == status


def test_a_secret_that_differs_is_not_shown():
    before, after = (agent({"env_config": {"api_token": token}}) for token in ("one", "two"))
    summary = judge(before, after, Declared()).summary
    assert "env_config.api_token" in summary
    assert "one" not in summary


@pytest.mark.parametrize(("layer", "status"), [("af.net.0", "passed"), ("vf.net.0", "failed")])
def test_a_finding_excuses_only_the_weights_that_it_recomputes(layer, status):
    name = f"weights/p/{layer}.weight"
    before, after = (agent(state={name: f"<4 values, {it}/{it}>"}) for it in "ab")
    assert judge(before, after, Declared()).status == "failed"
    assert judge(before, after, Declared.by(record(name="dueling-atoms"))).status == status


@pytest.mark.parametrize(
    ("asked", "status"), [({"train_batch_size": "512"}, "passed"), ({}, "failed")]
)
def test_only_the_user_may_change_the_total_batch(asked, status):
    before, after = (agent({"total_train_batch_size": size}) for size in (4000, 512))
    history = [{**record(**edit("train_batch_size"))[0], "options": {"set": asked}}]
    assert judge(before, after, Declared.by(history)).status == status


def test_a_lifetime_sum_of_the_users_is_owed_unless_its_loss_was_accepted():
    before, after = agent(state={"sum/env_runners/goals": 192}), agent()
    accepted = Declared.by(record(kind="loss", name="lifetime-sums", accepted=True))
    summary = judge(before, after, Declared()).summary
    assert summary == "the lifetime sum env_runners/goals was 192, and is 0"
    assert judge(before, after, accepted).status == "passed"


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("counter/num_steps_trained", "passed"),
        ("counter/num_target_updates", "failed"),
        ("counter/environment steps", "failed"),
    ],
)
def test_only_the_first_releases_names_for_steps_may_go(name, status):
    assert judge(agent(state={name: 64}), agent(), Declared()).status == status


def with_rival(examined, **played):
    examined["answers"]["policies"]["rival"] = {"answers": {}, **played}
    return examined


def test_a_policy_that_cannot_be_asked_spares_the_others_and_proves_nothing():
    failure = {"error": "KeyError: 'infos'"}
    original = with_rival(agent(), failure=failure)
    same, other = (with_rival(agent(action=action), failure=failure) for action in (1.0, 0.0))
    result = judge(original, same, Declared())
    assert result.status == "not run"
    assert result.summary == "verify cannot make the original's policy rival act: KeyError: 'infos'"
    assert judge(original, other, Declared()).problems == ["policy p: actions differ by 1"]


def test_a_policy_that_raises_only_once_migrated_fails():
    original = with_rival(agent(), answers={"actions": [[1]]})
    migrated = with_rival(agent(), failure={"error": "KeyError: 'infos'"})
    assert judge(original, migrated, Declared()).problems == ["policy rival: KeyError: 'infos'"]


def test_what_only_the_new_ray_cannot_do_fails():
    sound, lame = ({**agent(), "defects": defects} for defects in ([], ["it cannot be greedy"]))
    assert judge(lame, lame, Declared()).status == "passed"
    assert judge(sound, lame, Declared()).summary == "it cannot be greedy, and the original's could"


def test_weights_that_took_in_a_slope_are_judged_by_the_answers_alone():
    original, folded = (agent(state={"weights/p/w": value}) for value in (1.0, 2.0))
    declared = Declared.by(record(name="swish-slope"))
    assert judge(original, folded, Declared()).status == "failed"
    assert judge(original, folded, declared).status == "passed"
    assert judge(original, agent(state=folded["state"], action=2.0), declared).status == "failed"


@pytest.mark.parametrize(("kept", "status"), [("ab", "passed"), ("a", "failed"), ("cd", "failed")])
def test_only_the_second_half_of_the_weights_is_a_target_network(kept, status):
    before, after = (
        agent(state={f"weights/p/{it}": f"<4 values, {it}/{it}>" for it in names})
        for names in ("abcd", kept)
    )
    assert judge(before, after, Declared()).status == "failed"
    assert judge(before, after, Declared.by(record(name="tf-target-network"))).status == status


@pytest.mark.parametrize(
    ("saved_with", "words"),
    [
        ("3.9", "under Python 3.11, but holds code of Python 3.9"),
        ("3.11", "--against-source"),
        (None, "--against-source"),
    ],
)
def test_an_original_that_fails_under_another_python_says_so(saved_with, words):
    pythons = {"saved_with": saved_with, "run_with": "3.11"}
    assert words in unexamined({"error": "TypeError: code()", "release": "2.9.0", **pythons}).hint


def test_an_original_whose_weights_no_longer_fit_its_code_says_so():
    result = unexamined({"error": "RuntimeError: size mismatch for a.weight", "release": "2.9.0"})
    assert result.hint.startswith("your environment or model has changed since it was saved")
