"""Dropping, renaming and adding policies, stripping, and another algorithm. No Ray runs here."""

import json
import pickle
import re
import shlex
import shutil
import sys

import pytest
from conftest import FIXTURES
from experiments import unpacked
from helpers import contents

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.agent.layouts import roster
from rlckpt.agent.policy import arrays_in
from rlckpt.formats.graph import Call, Global, walk
from rlckpt.formats.values import name_of, show
from rlckpt.releases import resolve
from rlckpt.rules import Platform
from rlckpt.store.staging import write_files
from rlckpt.upgrade.editing.choices import may_choose
from rlckpt.upgrade.edits import donor_of
from rlckpt.upgrade.python.making import function_from

EDITS = FIXTURES / "edits"
OLD, NEW = EDITS / "2.61.0/ppo-rivals", EDITS / "2.61.0/ppo-rivals-new"
LADDER, LADDER_NEW = EDITS / "2.5.1/ppo-ladder", EDITS / "2.40.0/ppo-ladder-new"
REPLAY, TEAM = EDITS / "2.5.1/dqn-rivals", FIXTURES / "2.5.1/ppo-multi-agent"
FILTERED = FIXTURES / "networks/2.5.1/ppo-multi-agent-filter"
TO_NEW_STACK = {"to": "2.61", "stack": "new"}
MAPPING = "policy_mapping_fn"
CHAMPIONS = {MAPPING: "user_league:all_champions"}


@pytest.fixture(autouse=True)
def no_environment_with_ray(monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("CONDA_PREFIX", raising=False)


@pytest.fixture
def edited(tmp_path):
    def migrate(root, name="out", **options):
        report = rlckpt.migrate(root, output=tmp_path / name, **options)
        assert [each.summary for each in report.findings if each.blocks] == []
        return Agent.open(report.output)

    return migrate


def obstacles(root, **options):
    findings = rlckpt.migrate(root, dry_run=True, **options).findings
    return {each.name: each for each in findings if each.blocks}


def weights(agent, name):
    (policy,) = (each for each in agent.policies if each.id == name)
    policy.unpack()
    return sorted(array.flat() for array in policy.weights.values())


def moments(agent, name):
    found = [each.moments.stored for each in agent.optimizers if each.policy_id == name]
    return {key: array.flat() for key, array in arrays_in(found)}


def files_naming(agent, text):
    files = contents(agent.root)
    del files["rlckpt_migration.json"]
    return [name for name, data in files.items() if text in name or text.encode() in data]


def rewritten(root, folder, edit):
    edit(agent := Agent.open(root))
    folder.mkdir(exist_ok=True)
    write_files(agent.raw, folder)
    return folder


@pytest.mark.parametrize("root", [OLD, NEW, LADDER, LADDER_NEW, REPLAY], ids=lambda it: it.name)
def test_nothing_is_left_of_a_dropped_policy(root, edited):
    agent, original = edited(root, keep_policies=["champ*"], replace=CHAMPIONS), Agent.open(root)
    assert roster.ids(agent) == agent.config.policy_ids == ["champion"]
    assert weights(agent, "champion") == weights(original, "champion")
    assert moments(agent, "champion") == moments(original, "champion")
    assert agent.stated_release == original.stated_release
    # Tune's last result is history.
    assert {*files_naming(agent, "rival_1")} <= {".tune_metadata"}


@pytest.mark.parametrize("root", [OLD, NEW], ids=lambda it: it.name)
def test_two_policies_change_ids_with_all_that_is_theirs(root, edited):
    swap = {"rival_1": "rival_2", "rival_2": "rival_1"}
    agent, original = edited(root, rename_policies=swap), Agent.open(root)
    for old, new in swap.items():
        assert weights(agent, new) == weights(original, old)
        assert moments(agent, new) == moments(original, old)
    trained = [sorted(holder[key]) for holder, key in roster.trained_places(agent)]
    assert trained and all(each == ["champion", "rival_2"] for each in trained)
    faster = {each.role.rpartition(".")[2] for each in agent.configs if each.role and "lr" in each}
    assert faster == {"rival_2"}


@pytest.mark.parametrize(
    "fixture",
    ["1.13.0/ppo-multi-agent", "2.22.0/ppo-multi-agent-new", "2.37.0/ppo-multi-agent-new"],
)
def test_an_edit_goes_along_with_a_change_of_ray(fixture, edited):
    options = {"to": "2.61", "python": "3.11", "accept": [MAPPING]}
    plain = edited(FIXTURES / fixture, "plain", **options)
    edits = {"drop_policies": ["guard"], "rename_policies": {"scout": "hero"}}
    agent = edited(FIXTURES / fixture, **options, **edits)
    assert roster.ids(agent) == ["hero"]
    assert weights(agent, "hero") == weights(plain, "scout")
    assert moments(agent, "hero") == moments(plain, "scout")


def test_a_single_file_is_edited_with_its_trials_config(edited):
    root, edits = FIXTURES / "1.13.0/ppo-multi-agent", {"rename_policies": {"scout": "hero"}}
    agent = edited(root, drop_policies=["guard"], **edits, accept=[MAPPING])
    assert (agent.single_file, roster.ids(agent)) == ("checkpoint-2", ["hero"])
    assert agent.raw.entries("params.pkl").at("multiagent", "policies") == {"hero"}
    assert weights(agent, "hero") == weights(Agent.open(root), "scout")


def test_a_mapping_that_may_choose_a_dropped_policy_is_a_loss_whose_hint_leads_on(cli):
    arguments = ["migrate", OLD, "--drop-policy", "rival_?", "-o", "out"]
    stopped = cli(*arguments)
    assert stopped.returncode == 1
    assert "champion will play in the place of rival_1, rival_2" in " ".join(stopped.stdout.split())
    hint = re.search(r"--replace\s+(\S+)", stopped.stdout)
    assert cli(*arguments, "--replace", hint[1]).returncode == 0


def test_the_hint_for_setting_policies_leads_on(cli, tmp_path):
    refused = cli("migrate", TEAM, "--to", "2.61", "--set", "policies=['guard']", "-o", "out")
    option = re.search(r"hint: use (--\S+),", refused.stderr)[1]
    done = cli("migrate", TEAM, "--to", "2.61", option, "guard", "--accept", MAPPING, "-o", "out")
    assert done.returncode == 0
    assert roster.ids(Agent.open(tmp_path / "out")) == ["guard"]


def test_evaluation_keeps_its_own_mapping_unless_that_chooses_a_dropped_policy(edited):
    def of_evaluation(dropped):
        agent = edited(NEW, dropped, drop_policies=[dropped], replace=CHAMPIONS)
        assert name_of(agent.setting(MAPPING)) == "user_league.all_champions"
        return name_of(agent.config.part("evaluation_config")[MAPPING])

    assert of_evaluation("rival_2") == "rivals.<locals>.<lambda>"
    assert of_evaluation("rival_1") == "user_league.all_champions"


@pytest.mark.parametrize(
    ("body", "possible"),
    [
        ("return 'main'", ["main"]),
        ("return 'main' if agent == 'v_1' else 'random'", ["main", "random"]),
        ("return f'v_{agent}'", ["v_1", "v_2"]),
        ("return 'v_' + str(agent)", ["v_1", "v_2"]),
        ("return 'v_{}'.format(agent)", ["v_1", "v_2"]),
        ("return seats[agent]", ["main", "v_1"]),
        ("return seats.get(agent, 'random')", ["main", "random", "v_1"]),
        ("return rng.choice(['v_2', 'random'])", ["random", "v_2"]),
        ("chosen = 'v_2'\n if agent:\n  chosen = 'main'\n return chosen", ["main", "v_2"]),
        ("return agent", None),
        ("return 'main_'[:-1]", None),
        ("return episode.user_data['main']", None),
        ("pool = ['main']\n pool.append(agent)\n return rng.choice(pool)", None),
        ("return rng.pick('main')", None),
    ],
)
def test_what_a_mapping_may_choose(body, possible):
    ids, python = ["main", "random", "v_1", "v_2"], sys.version_info[:2]
    known = {"seats": {0: "main", 1: "v_1"}, "rng": Global("numpy", "random")}
    target = Platform(resolve("2.61"), python)
    function = function_from(f"def f(agent, episode):\n {body}", "m", target, **known)
    assert may_choose(function, ids, python) == (possible or ids)


def test_a_policy_that_the_mapping_cannot_choose_goes_without_a_loss(edited):
    larger = edited(OLD, add_policies={"spare": f"{TEAM}:guard"}, rename_policies={"rival_1": "b"})
    assert obstacles(larger.root, drop_policies=["spare"]) == {}
    assert [*obstacles(larger.root, drop_policies=["b"])] == [MAPPING]


def test_the_code_for_new_ids_goes_on_to_another_python_and_stack(edited):
    renamed = edited(TEAM, rename_policies={"scout": "hero"})
    agent = edited(renamed.root, "later", to="2.61", python="3.12", stack="new")
    assert may_choose(agent.setting(MAPPING), ["hero", "other"], (3, 12)) == ["hero"]


def test_a_filter_by_module_follows_its_policy(edited):
    converted = edited(OLD, to="2.61", stack="new")
    edits = {"drop_policies": ["rival_2"], "rename_policies": {"rival_1": "b"}, "accept": [MAPPING]}
    agent = edited(converted.root, "later", **edits)
    assert sorted(agent.pipelines[-2].state_of("FilterByModule")) == ["b", "champion"]
    assert {tuple(sorted(each["shapes"])) for each in agent.having("shapes", "")} == {
        ("b", "champion")
    }


def test_an_added_policy_brings_its_filter_by_module(edited):
    def filters(agent):
        return {name: show(each) for name, each in agent.pipelines[-2].state_of(piece).items()}

    piece, added = "FilterByModule", {"rival_1": f"{TEAM}:guard", "x": f"{FILTERED}:scout"}
    agent = edited(OLD, add_policies=added, **TO_NEW_STACK)
    assert sorted(filters(agent)) == ["champion", "rival_2", "x"]
    assert filters(agent)["x"] == filters(edited(FILTERED, "donor", **TO_NEW_STACK))["scout"]
    assert {tuple(sorted(each["shapes"])) for each in agent.having("shapes", "")} == {
        ("champion", "rival_2", "x")
    }
    assert [*obstacles(TEAM, add_policies={"guard": FILTERED}, **TO_NEW_STACK)] == ["connectors"]


def test_an_added_lstm_gets_a_plain_size_for_its_previous_action(edited, tmp_path):
    def fed_back(agent):
        for config in agent.complete_configs:
            config.part("model")["lstm_use_prev_action"] = True

    donor = rewritten(FIXTURES / "2.5.1/ppo-lstm", tmp_path / "donor", fed_back)
    agent = edited(FIXTURES / "2.61.0/ppo-filter", add_policies={"default_policy": donor})
    assert type(agent.setting("policies")["default_policy"][2].state["n"]) is int


def test_a_donors_replay_buffer_is_no_loss():
    added = {"default_policy": FIXTURES / "2.0.0/dqn-replay"}
    assert obstacles(FIXTURES / "2.40.0/dqn-new", to="2.61", add_policies=added) == {}


def test_a_dropped_policys_code_blocks_nothing(edited, tmp_path):
    def with_a_class_of_the_script(agent):
        tuned = Agent.open(FIXTURES / "2.5.1/ppo-tune").algorithm_class
        tuned.args = (*tuned.args[:2], (Global("ray.rllib.gone", "Policy"),), *tuned.args[3:])
        agent.policies[0].set_class(tuned)

    root = rewritten(TEAM, tmp_path / "league", with_a_class_of_the_script)
    assert obstacles(root, to="2.61")
    assert roster.ids(edited(root, to="2.61", drop_policies=["guard"], accept=[MAPPING])) == [
        "scout"
    ]


def test_a_champion_that_was_added_during_training_gets_into_the_config(edited, tmp_path):
    def as_if_added(agent):
        for config in agent.complete_configs:
            config["policies"] = {"champion": config["policies"]["champion"]}

    root = rewritten(OLD, tmp_path / "league", as_if_added)
    listed = edited(root, keep_policies=["rival_1"], accept=[MAPPING]).setting("policies")
    assert {name: spec[3] for name, spec in listed.items()} == {"rival_1": {"lr": 0.01}}


def test_the_modules_of_a_multi_agent_module_are_edited_too(edited):
    root = LADDER_NEW / "learner_group/learner/rl_module"
    agent = edited(root, drop_policies=["rival_*"], rename_policies={"champion": "hero"})
    assert (agent.kind, roster.ids(agent), files_naming(agent, "rival")) == ("module", ["hero"], [])
    assert weights(agent, "hero") == weights(Agent.open(LADDER_NEW), "champion")


def test_a_lockstep_buffer_loses_the_dropped_policys_batches(edited, tmp_path):
    def in_lockstep(agent):
        kind = Global("ray.rllib.policy.sample_batch", "MultiAgentBatch")
        batches = ({"champion": n, "rival_1": -n, "rival_2": 0} for n in range(5_000))
        steps = [Call(kind, new=True, state={"policy_batches": each}) for each in batches]
        agent.replay_buffer["replay_buffers"] = {"__all__": {"_storage": steps}}

    class Lenient(pickle.Unpickler):
        def find_class(self, module, name):
            ignore = {"__init__": lambda *given: None, "__setitem__": lambda *given: None}
            ignore |= {} if name == "MultiAgentBatch" else {"__setstate__": lambda *given: None}
            return type(name, (), {**ignore, "__call__": lambda *given: None})

    root = rewritten(REPLAY, tmp_path / "lockstep", in_lockstep)
    edits = {"drop_policies": ["rival_2"], "rename_policies": {"rival_1": "b"}}
    with (edited(root, **edits, replace=CHAMPIONS).root / "algorithm_state.pkl").open("rb") as file:
        steps = Lenient(file).load()["local_replay_buffer"]["replay_buffers"]["__all__"]["_storage"]
    assert [each.policy_batches for each in steps] == [
        {"champion": n, "b": -n} for n in range(5_000)
    ]


def test_where_no_policy_that_trains_is_left_the_hint_mends_it(edited):
    options = {"keep_policies": ["rival_2"], "accept": [MAPPING]}
    findings = rlckpt.migrate(NEW, dry_run=True, **options).findings
    (hint,) = (each.hint for each in findings if each.name == "policies_to_train")
    assert hint.endswith("--set policies_to_train=None")
    agent = edited(NEW, **options, settings={"policies_to_train": None})
    assert {show(holder[key]) for holder, key in roster.trained_places(agent)} == {"None"}


@pytest.mark.parametrize(
    ("root", "options", "message"),
    [
        (OLD, {"drop_policies": ["rival"]}, "has no policy rival"),
        (OLD, {"drop_policies": "*"}, "no policy of .* would be left"),
        (OLD, {"keep_policies": ["v_*"]}, "no policy of .* would be left"),
        (OLD, {"rename_policies": {"rival_1": "champion"}}, "two policies would have the id"),
        (OLD, {"rename_policies": {"rival_1": "../x"}}, "cannot be the id of a policy"),
        (OLD, {"rename_policies": {"rival_3": "x"}}, "has no policy rival_3 to rename"),
        (OLD, {"add_policies": {"x": TEAM}}, "has 2 policies"),
        (OLD, {"add_policies": {"x": f"{TEAM}:spy"}}, "has no policy spy"),
        (OLD, {"add_policies": {"x": f"{REPLAY}:champion"}}, "policy of DQN, and not of PPO"),
        (OLD, {"add_policies": {"x": f"{NEW}:champion"}}, "is an RLModule, unlike the others"),
        (LADDER, {"add_policies": {"x": f"{OLD}:champion"}}, "cannot go back to 2.5.1"),
        (OLD, {"strip": ["weights"]}, "no part 'weights'"),
        (OLD, {"algorithm": "SAC"}, "no agent can go on as SAC"),
        (REPLAY, {"algorithm": "PPO"}, "DQN cannot go on as PPO"),
        (FIXTURES / "2.2.0/ppo-policy", {"rename_policies": {"default_policy": "x"}}, "has no id"),
        (FIXTURES / "1.13.0/ppo-multi-agent", {"algorithm": "PPO"}, "Ray 2.1 or later"),
        (FIXTURES / "2.40.0/ppo-msgpack", {"add_policies": {"default_policy": OLD}}, "msgpack"),
    ],
)
def test_what_cannot_be_done_is_refused(root, options, message, tmp_path):
    with pytest.raises(rlckpt.RlckptError, match=message):
        rlckpt.migrate(root, output=tmp_path / "out", **options)
    assert [*tmp_path.iterdir()] == []


def test_a_single_agent_stays_one():
    renamed = {"rename_policies": {"default_policy": "x"}}
    assert [*obstacles(FIXTURES / "2.61.0/ppo-filter", **renamed)] == ["single-agent"]
    alone = {"keep_policies": ["champion"], "rename_policies": {"champion": "default_policy"}}
    assert [*obstacles(NEW, **alone)] == ["single-agent"]
    assert [*obstacles(OLD, **alone, **TO_NEW_STACK)] == ["single-agent"]


@pytest.mark.parametrize(
    ("given", "parts"),
    [
        ("runs/a:main", ("runs/a", "main")),
        ("s3://bucket/a", ("s3://bucket/a", None)),
        ("s3://bucket/a:main", ("s3://bucket/a", "main")),
        ("s3://b/a?endpoint_override=store:9000", ("s3://b/a?endpoint_override=store:9000", None)),
        ("s3://b/a?endpoint_override=store:90:7", ("s3://b/a?endpoint_override=store:90", "7")),
        (r"C:\runs\a", (r"C:\runs\a", None)),
        (r"C:\runs\a:main", (r"C:\runs\a", "main")),
        ("runs/12:30/a", ("runs/12:30/a", None)),
    ],
)
def test_a_donor_is_told_from_its_policy(given, parts):
    assert donor_of(given) == parts


@pytest.mark.parametrize(
    ("host", "donor"),
    [(OLD, TEAM), (LADDER_NEW, FIXTURES / "2.22.0/ppo-multi-agent-new"), (LADDER_NEW, TEAM)],
)
def test_a_policy_comes_from_another_release_with_its_optimizer(host, donor, edited):
    stack = "new" if host is LADDER_NEW else None
    alone = edited(donor, "donor", to="2.61", stack=stack)
    added = {"rival_1": f"{donor}:guard", "scout": donor}
    agent = edited(host, to="2.61", add_policies=added)
    assert sorted(agent.config.policy_ids) == ["champion", "rival_1", "rival_2", "scout"]
    for name, former in (("rival_1", "guard"), ("scout", "scout")):
        assert weights(agent, name) == weights(alone, former)
        assert moments(agent, name) == moments(alone, former)
    assert weights(agent, "champion") == weights(Agent.open(host), "champion")
    # The donor's mapping stays behind.
    nodes = walk(*(file.document.graph for file in agent.raw.indexed))
    assert not [name for name in map(name_of, nodes) if name and name.startswith("teams.")]
    assert rlckpt.check(agent.root, to="2.61").passed


def test_spaces_that_do_not_fit_are_refused_with_both_shown():
    (refusal,) = obstacles(OLD, add_policies={"champion": FIXTURES / "2.5.1/ppo-filter"}).values()
    assert refusal.summary.endswith("ppo-filter observes Box(4) and acts in Discrete(2)")
    assert refusal.why == "champion observes Box(3) and acts in Discrete(2)"


def test_a_policy_without_connectors_needs_its_algorithms_filter():
    def names(host, donor):
        return [*obstacles(FIXTURES / host, add_policies={"default_policy": FIXTURES / donor})]

    assert names("2.5.1/ppo-filter", "2.2.0/ppo-filter") == []
    assert names("2.5.1/ppo-filter", "2.2.0/ppo-policy") == ["filter-statistics"]
    assert names("2.2.0/ppo-filter", "2.0.0/ppo-filter") == []


def test_a_module_that_would_get_another_filter_is_a_loss():
    assert [*obstacles(NEW, add_policies={"x": f"{LADDER_NEW}:champion"})] == ["connectors"]
    assert obstacles(NEW, add_policies={"x": f"{NEW}:champion"}) == {}


def test_a_module_folder_of_another_network_is_built_as_it_says(copy_of, edited):
    root, folder = (
        copy_of("2.40.0/ppo-filter-new"),
        "learner_group/learner/rl_module/default_policy",
    )
    shutil.rmtree(root / folder)
    shutil.copytree(FIXTURES / "2.40.0/ppo-lstm-new" / folder, root / folder)
    assert [*obstacles(root, to="2.40")] == ["optimizer"]
    agent = edited(root, to="2.40", accept=["optimizer"])
    assert agent.config.part("_rl_module_spec", "model_config")["use_lstm"] is True
    assert agent.optimizers == []
    assert obstacles(agent.root, to="2.61") == {}


@pytest.mark.parametrize(
    "root",
    [REPLAY, NEW, FIXTURES / "2.22.0/ppo-new", FIXTURES / "1.13.0/dqn-tf-graph"],
    ids=lambda it: it.name,
)
def test_a_stripped_checkpoint_is_as_small_as_the_report_says(root, tmp_path):
    report = rlckpt.migrate(root, output=tmp_path / "out", strip=["optimizer", "replay-buffer"])
    ((before, after),) = ((int(f.old), int(f.new)) for f in report.findings if f.name == "size")
    agent, original = Agent.open(report.output), Agent.open(root)
    written = contents(report.output)
    del written["rlckpt_migration.json"]
    assert before == sum(each.size for each in original.raw.sources.values())
    assert after == sum(map(len, written.values()))
    assert after < before
    assert not agent.replay_buffer and not any(each.moments for each in agent.optimizers)
    assert not any(each.tensorflow_optimizer for each in agent.policies if agent.framework == "tf")
    assert all(weights(agent, each.id) == weights(original, each.id) for each in original.policies)


@pytest.mark.parametrize("name", ["a2c", "pg"])
def test_a_removed_algorithm_goes_on_as_ppo_by_the_hint(name, edited):
    root = EDITS / "2.5.1" / name
    assert "--algorithm PPO" in obstacles(root, to="2.61")["removed-algorithm"].hint
    agent = edited(root, to="2.61", algorithm="ppo")
    assert name_of(agent.algorithm_class) == "ray.rllib.algorithms.ppo.ppo.PPO"
    assert agent.policies[0].class_name == "PPOTorchPolicy"
    assert [agent.setting(key) for key in ("gamma", "minibatch_size", "clip_param")] == [
        *(0.95, 32, 0.3)
    ]
    assert weights(agent, "default_policy") == weights(Agent.open(root), "default_policy")


def test_what_ppo_has_no_use_for_is_a_named_loss(tmp_path):
    def with_more(agent):
        for config in agent.complete_configs:
            config.update(bc_logstd_coeff=0.1, env=None)
        agent.state["algorithm_class"] = Global("my_code", "MyBC")

    root = rewritten(FIXTURES / "2.5.1/bc", tmp_path, with_more)
    found = obstacles(root, algorithm="PPO")
    assert [*found] == ["offline-data", "bc_logstd_coeff", "algorithm_class", "env"]
    key, value = shlex.split(found["env"].hint)[-1].split("=")
    assert obstacles(root, algorithm="PPO", accept=[*found], settings={key: value}) == {}


def test_a_cloned_module_gets_a_critic_and_keeps_its_moments(edited):
    root = FIXTURES / "2.44.0/bc-new"
    (module,) = edited(root, algorithm="PPO", accept=["offline-data"]).modules
    assert module.class_name.endswith(".DefaultPPOTorchRLModule")
    assert module.weights["vf.net.mlp.0.weight"].flat() == [0.0] * 8
    (optimizer,) = module.optimizers
    assert (optimizer.parameters, [*optimizer.moments]) == ([*range(12)], [0, 1, 2, 3, 8, 9])


def test_a_rerun_is_told_from_another_edit(tmp_path):
    donor = shutil.copytree(TEAM, tmp_path / "donor")
    options = {"output": tmp_path / "out", "add_policies": {"guard": donor}}
    assert rlckpt.migrate(OLD, **options).outcome == "migrated"
    assert rlckpt.migrate(OLD, **options).outcome == "already migrated"
    record = json.loads((tmp_path / "out/rlckpt_migration.json").read_text())
    assert record["migrations"][0]["options"]["add_policy"]["guard"]["from"] == str(donor)
    with pytest.raises(rlckpt.RlckptError, match="something other than this migration"):
        rlckpt.migrate(OLD, **options, strip=["optimizer"])
    (donor / "policies/guard/policy_state.pkl").write_bytes(
        (donor / "policies/scout/policy_state.pkl").read_bytes()
    )
    with pytest.raises(rlckpt.RlckptError, match="something other than this migration"):
        rlckpt.migrate(OLD, **options)


def test_a_rerun_in_place_does_not_swap_back(tmp_path):
    root = shutil.copytree(OLD, tmp_path / "league")
    options = {"in_place": True, "rename_policies": {"rival_1": "rival_2", "rival_2": "rival_1"}}
    assert [rlckpt.migrate(root, **options).outcome for _ in "12"] == ["migrated", "already fit"]
    assert weights(Agent.open(root), "rival_2") == weights(Agent.open(OLD), "rival_1")


def test_each_checkpoint_of_a_store_is_edited_on_its_own_release(cli, tmp_path):
    for name, root in {"a": LADDER, "b": NEW, "c": TEAM}.items():
        shutil.copytree(root, tmp_path / "store" / name)
    done = cli("migrate", "store", "--drop-policy", "rival_*", "--accept", MAPPING)
    assert done.returncode == 0, done.stdout + done.stderr
    agents = [Agent.open(tmp_path / "store-ray2.5" / name) for name in "abc"]
    assert [(each.stated_release, roster.ids(each)) for each in agents] == [
        ("2.5.1", ["champion"]),
        ("2.61.0", ["champion"]),
        ("2.5.1", ["guard", "scout"]),
    ]


def test_an_experiment_resumes_once_stripped_but_not_with_another_policy(tmp_path):
    experiment = unpacked("2.40.0-grid", tmp_path)
    stripped = rlckpt.migrate_tree(experiment, output=tmp_path / "lean", strip="optimizer")
    assert stripped.succeeded and stripped.experiments[0].code
    assert not any(each.moments for each in Agent.open(stripped.checkpoints[0].output).optimizers)
    added = {"default_policy": stripped.checkpoints[0].path}
    changed = rlckpt.migrate_tree(experiment, dry_run=True, add_policies=added)
    assert [each.name for each in changed.experiments[0].findings if each.blocks] == ["resume"]
