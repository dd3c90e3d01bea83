"""The plan's Python steps, on values that real interpreters pickled and real interpreters load."""

import re
import subprocess
import textwrap
from pathlib import Path

import cloudpickle
import pytest
from conftest import FIXTURES
from picklescan.scanner import scan_directory_path
from raw import nodes_in, state_in

import rlckpt
from rlckpt.agent.agent import Agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.errors import RlckptError
from rlckpt.findings import Kind
from rlckpt.formats.bytecode import compiler
from rlckpt.formats.code_objects import is_code
from rlckpt.formats.graph import Call, Global, dig
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.formats.pickle_writer import dumps
from rlckpt.formats.values import same
from rlckpt.releases import resolve
from rlckpt.rules import Platform, Step, run
from rlckpt.upgrade import python as python_steps

EXTRA = "extra.pkl"


def interpreter(python):
    return compiler.find_interpreter(python) or pytest.skip(f"no Python {python}")


@pytest.fixture
def under(tmp_path):
    """Runs a script, as `script.py`, under a real Python that has cloudpickle."""
    (tmp_path / "cloudpickle").symlink_to(Path(cloudpickle.__file__).parent)

    def run_script(python, script, given=b""):
        (tmp_path / "script.py").write_text(script)
        command = [interpreter(python), "-B", "script.py"]
        return subprocess.check_output(command, input=given, cwd=tmp_path, timeout=60)

    return run_script


@pytest.fixture
def carry(under):
    """Pickles the `value` of a script under one Python, and takes it through the steps."""

    class Carried:
        def __init__(self, script, source, target, replace=None, ray="2.9", of="2.5.1/dqn"):
            dump = "\nimport cloudpickle, sys; cloudpickle.dump(value, sys.stdout.buffer, 4)"
            self.checkpoint, self.target = Checkpoint.open(FIXTURES / of), target
            pickled = under(source, textwrap.dedent(script).lstrip() + dump)
            self.checkpoint[EXTRA] = read_pickle(pickled).value
            before, after = resolve(of.partition("/")[0]), resolve(ray)
            step = Step(before, after, Platform(before, source), Platform(after, target), None)
            found = run(python_steps.steps(replace or {}), Agent(self.checkpoint), step)
            self.findings = [each for each in found if each.places in ((), (EXTRA,))]
            self.blockers = [each for each in self.findings if each.blocks]

        def evaluate(self, expression):
            interpreter(self.target)
            assert not self.blockers
            script = (
                f"import pickle, sys; value = pickle.load(sys.stdin.buffer); print({expression})"
            )
            return under(self.target, script, dumps(self.checkpoint[EXTRA])).decode().strip()

    return Carried


@pytest.mark.parametrize(("source", "target"), [(8, 13), (13, 8), (10, 11), (12, 11), (9, 14)])
def test_a_function_keeps_its_closure_defaults_and_globals(carry, source, target):
    script = """
        import os.path, typing
        TEAMS = {"a": "red"}
        def shout(text): return text.upper()
        def make(unused, prefix):
            def choose(agent: "typing.List[Missing]", n: typing.List["Gone"] = 2, *, end="!"):
                if 0: unused
                return f"{prefix}{shout(TEAMS.get(agent, os.path.basename(agent)))}{n * 1j}{end}"
            return choose
        value = make(0, "team_")
    """
    carried = carry(script, (3, source), (3, target))
    assert carried.evaluate("value('a'), value('x/y', 1, end='')") == "team_RED2j! team_Y1j"


def test_a_function_inside_a_nested_pickle_is_translated(carry):
    script = "import cloudpickle; value = [cloudpickle.dumps(lambda a: a.title() * 2, 4)]"
    assert carry(script, (3, 8), (3, 12)).evaluate("pickle.loads(value[0])('ab')") == "AbAb"


@pytest.mark.parametrize(("source", "target"), [(11, 11), (8, 9)])
def test_code_is_left_alone_where_the_target_compiles_it_alike(carry, source, target):
    script = "class Env:\n def step(self):\n  while True: return 7\nvalue = Env"
    carried = carry(script, (3, source), (3, target))
    assert not carried.findings
    assert carried.evaluate("value().step()") == "7"


CLASS_AND_LAMBDAS = """
    import json

    class Env:
        def step(self): pass
    def patient(a):
        while a: a()
    value = {
        "env": Env,
        "made": Env(),
        "first": lambda: patient(1),
        "second": lambda: (yield),
        "third": lambda: (yield 1),
    }
"""


def test_what_cannot_be_translated_blocks_with_its_place_and_the_option(carry):
    blockers = carry(CLASS_AND_LAMBDAS, (3, 10), (3, 11)).blockers
    options = {each.hint.partition("--replace ")[2]: each.summary for each in blockers}
    assert sorted(options) == [
        "Env=my_module:Env",
        "patient=my_module:patient",
        "second=my_module:my_function",
        "third=my_module:my_function",
    ]
    assert re.match(
        r"the class Env \(.*script.py, its first method at line 4\)", options["Env=my_module:Env"]
    )


def test_the_options_that_are_offered_mend_it(carry):
    replace = {
        "Env": "argparse:Namespace",
        "patient": "builtins:str",
        "second": "os:getcwd",
        "lambda@12": "os.path:join",
    }
    carried = carry(CLASS_AND_LAMBDAS, (3, 10), (3, 11), replace)
    shown = "value['made'], value['first'](), value['second'].__name__, value['third']('a')"
    assert carried.evaluate(shown) == "Namespace() 1 getcwd a"


def test_a_name_that_could_mean_several_functions_is_refused(carry):
    with pytest.raises(RlckptError, match="could mean 3 things") as raised:
        carry(CLASS_AND_LAMBDAS, (3, 10), (3, 11), {"<lambda>": "os:getcwd"})
    assert raised.value.hint == "name first or second or third"


@pytest.mark.parametrize("destination", ["", "a b", "a:b:c", "os:system('x')", "os"])
def test_a_destination_that_cannot_be_imported_is_refused(carry, destination):
    with pytest.raises(RlckptError, match="--replace Env="):
        carry(CLASS_AND_LAMBDAS, (3, 11), (3, 11), {"Env": destination})


@pytest.mark.parametrize(
    ("replace", "expected"),
    [
        ({"json": "new.home"}, ["new.home.decoder.JSONDecoder", "new.home.Env", "new.home"]),
        ({"json.decoder.JSONDecoder": "a:B"}, ["a.B", "json.Env", "json"]),
        ({"JSONDecoder": "a.b:C", "json:Env": "d:E"}, ["a.b.C", "d.E", "json"]),
        ({"json": "x", "json.decoder": "json"}, ["json.JSONDecoder", "x.Env", "x"]),
    ],
)
def test_replace_follows_a_class_or_package_that_moved(carry, replace, expected):
    script = (
        "import json; value = [json.JSONDecoder, {'env': 'json.Env', 'file': 'json.txt'}, json]"
    )
    carried = carry(script, (3, 11), (3, 11), replace)
    named, settings, module = carried.checkpoint[EXTRA]
    assert [named.path, settings["env"], module.args[0]] == expected
    assert settings["file"] == "json.txt"


def test_a_replacement_that_matches_nothing_blocks_unless_it_is_already_made(carry):
    script = "import json; value = json.JSONDecoder"
    (blocker,) = carry(script, (3, 11), (3, 11), {"Typo": "a:B"}).blockers
    assert "Typo matches nothing" in blocker.summary
    assert not carry(script, (3, 11), (3, 11), {"Old": "json.decoder:JSONDecoder"}).findings


def test_a_class_that_holds_what_ray_has_dropped_blocks_by_its_own_name(carry):
    script = """
        import sys, types
        def rays(module, name):
            sys.modules[module] = home = types.ModuleType(module)
            setattr(home, name, type(name, (), {"__module__": module}))
            return getattr(home, name)
        sys.modules["ray"] = types.ModuleType("ray")
        last = rays("ray.rllib.core.learner.learner", "LearnerHPs")()
        class Quiet(rays("ray.rllib.algorithms.dqn.dqn", "DQN")):
            def log_result(self, seen=[last]): pass
        value = {"algorithm_class": Quiet}
    """
    (blocker,) = carry(script, (3, 11), (3, 11)).blockers
    assert re.fullmatch(r"the class Quiet \(.*9\) cannot be carried to Ray 2.9", blocker.summary)
    assert "holds ray.rllib.core.learner.learner.LearnerHPs" in blocker.why
    assert blocker.hint.endswith("--replace Quiet=ray.rllib.algorithms.dqn.dqn:DQN")
    mended = carry(script, (3, 11), (3, 11), {"Quiet": "ray.rllib.algorithms.dqn.dqn:DQN"})
    assert not mended.blockers


def test_a_missing_interpreter_blocks_with_a_way_to_get_it(carry, monkeypatch):
    found = compiler.find_interpreter
    monkeypatch.setattr(compiler, "find_interpreter", lambda v: found(v) if v == (3, 11) else None)
    (blocker,) = carry("value = lambda: 1", (3, 11), (3, 12)).blockers
    assert "uv python install 3.12" in blocker.hint


@pytest.mark.parametrize(
    ("function", "adapted"),
    [
        ("lambda agent_id: agent_id + '!'", True),
        ("lambda agent_id, end='!': agent_id + end", True),
        ("lambda agent_id, episode: agent_id + '!'", True),
        ("lambda agent_id, episode, worker: agent_id + '!'", False),
        ("lambda agent_id, *args, **kwargs: agent_id + '!'", False),
    ],
)
def test_a_mapping_function_takes_the_old_stacks_call(carry, function, adapted):
    carried = carry(f"value = {{'policy_mapping_fn': {function}}}", (3, 11), (3, 11))
    assert carried.evaluate("value['policy_mapping_fn']('a', 'episode', worker='w')") == "a!"
    assert any(each.name == "policy_mapping_fn" for each in carried.findings) == adapted


NEW_STACK = {"ray": "2.61", "of": "2.40.0/ppo-multi-agent-new"}


def test_a_mapping_function_takes_the_new_stacks_call(carry):
    script = "value = {'policy_mapping_fn': lambda aid, episode, worker, **kw: aid + episode}"
    carried = carry(script, (3, 10), (3, 12), **NEW_STACK)
    assert carried.evaluate("value['policy_mapping_fn']('a', 'e')") == "ae"


def test_only_what_is_read_from_the_episode_counts_as_lacking(carry):
    script = "value = {'policy_mapping_fn': lambda aid, episode: league.policy_for(aid)}"
    assert not carry(script, (3, 11), (3, 11), **NEW_STACK).findings


def test_a_worker_that_is_only_deleted_is_not_lacking(carry):
    script = "def f(aid, episode, worker): del worker; return aid\nvalue = {'policy_mapping_fn': f}"
    carried = carry(script, (3, 10), (3, 11), **NEW_STACK)
    assert carried.evaluate("value['policy_mapping_fn']('a', 'e')") == "a"


def test_a_function_that_counts_goes_on_from_where_it_was(carry):
    script = """
        total = 0
        def make(turn=0):
            def count():
                global total; nonlocal turn
                turn += 1; total += 10
                return turn + total
            return count
        value = make()
        value()
    """
    assert carry(script, (3, 9), (3, 13)).evaluate("value(), value()") == "22 33"


@pytest.mark.parametrize("read", ["episode.episode_id", "worker"])
def test_a_mapping_function_that_reads_what_the_new_stack_lacks_blocks(carry, read):
    script = f"value = {{'policy_mapping_fn': lambda aid, episode, worker: str({read})}}"
    (blocker,) = carry(script, (3, 11), (3, 11), **NEW_STACK).blockers
    assert f"uses {read}" in blocker.summary
    assert "--replace" in blocker.hint


@pytest.mark.parametrize(("source", "target"), [(8, 13), (13, 8), (11, 10), (12, 11), (10, 12)])
def test_paths_and_enums_load_on_another_python(carry, source, target):
    script = """
        import enum, http, pathlib, re
        class Side(str, enum.Enum): LEFT = "l"
        class Level(enum.IntEnum): LOW = 1
        class Mode(enum.Flag): A = 1; B = 2
        value = [pathlib.Path("a/b"), Side.LEFT, Level.LOW, Mode(3), http.HTTPStatus.OK, re.I]
    """
    shown = "value[0].name, *[each.value for each in value[1:]], type(value[1])('l').name"
    assert carry(script, (3, source), (3, target)).evaluate(shown) == "b l 1 3 200 2 LEFT"


def test_a_windows_path_loads_on_this_system(carry):
    script = r"""
        import pathlib
        class Saved:
            def __reduce__(self): return pathlib.WindowsPath, ("C:\\", "runs", "a")
        value = Saved()
    """
    assert carry(script, (3, 11), (3, 11)).evaluate("value.as_posix()") == "C:/runs/a"


def test_a_class_that_the_targets_python_lacks_blocks(carry):
    (blocker,) = carry("import tomllib; value = tomllib.TOMLDecodeError", (3, 11), (3, 10)).blockers
    assert "Python 3.10 has no tomllib" in blocker.summary


def test_bytecode_outside_any_function_is_never_passed_on(carry):
    (blocker,) = carry("value = (lambda a: a.b()).__code__", (3, 10), (3, 11)).blockers
    assert "outside any function" in blocker.summary


@pytest.mark.parametrize(
    ("script", "python", "expected"),
    [
        ("value = lambda a: a.b() in a", (3, 12), ((3, 12), "certain")),
        ("value = lambda a: a", (3, 12), ((3, 11), "or 3.12")),
        ("__file__ = 'C:/Python39/a.py'; value = lambda a: a", (3, 9), ((3, 9), "likely")),
        ("value = 1", (3, 11), (None, "unknown")),
    ],
)
def test_the_source_python_is_inferred_with_how_sure_that_is(
    under, tmp_path, script, python, expected
):
    dump = "\nimport cloudpickle, sys; cloudpickle.dump({'weights': value}, sys.stdout.buffer)"
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent/policy_state.pkl").write_bytes(under(python, script + dump))
    version, certainty = python_steps.infer_python(Agent(Checkpoint).open(tmp_path / "agent"))
    assert (version, certainty[: len(expected[1])]) == expected


def migrated(fixture, folder, **options):
    report = rlckpt.migrate(FIXTURES / fixture, output=folder, **options)
    assert not [each for each in report.findings if each.kind is Kind.BLOCKER]
    return Checkpoint.open(folder)


def code_in(checkpoint):
    return [node for node in nodes_in(checkpoint) if is_code(node)]


@pytest.mark.parametrize("fixture", ["2.2.0/ppo-filter", "2.5.1/dqn", "2.5.1/ppo-tune"])
def test_no_bytecode_of_rays_own_is_left(fixture, tmp_path):
    assert code_in(Checkpoint.open(FIXTURES / fixture))
    assert not code_in(migrated(fixture, tmp_path / "out", to="2.9", python="3.11"))


def test_tunes_wrapper_gives_way_to_the_algorithm(tmp_path):
    state = state_in(migrated("2.5.1/ppo-tune", tmp_path / "out", to="2.9"), "algorithm_state")
    assert same(dig(state, "algorithm_class"), Global("ray.rllib.algorithms.ppo.ppo", "PPO"))


def test_the_target_makes_its_own_multi_agent_environment(tmp_path):
    config = migrated("2.5.1/ppo-make-multi-agent", tmp_path / "out", to="2.9").config
    factory = Global("ray.rllib.env.multi_agent_env", "make_multi_agent")
    assert same(config["env"], Call(factory, ("CartPole-v1",)))


def test_two_hops_equal_one_and_trip_no_scanner(tmp_path):
    for python in (3, 8), (3, 10):
        interpreter(python)
    fixture = "2.5.1/ppo-multi-agent"
    direct = migrated(fixture, tmp_path / "direct", to="2.9", python="3.10")
    migrated(fixture, tmp_path / "half", to="2.7", python="3.8")
    stepwise = migrated(tmp_path / "half", tmp_path / "stepwise", to="2.9", python="3.10")
    assert same(code_in(direct), code_in(stepwise))
    assert [code.source() for code in python_steps.stored_code(Agent(direct))] == [
        code.source()
        for code in python_steps.stored_code(Agent(Checkpoint).open(FIXTURES / fixture))
    ]

    def flagged(folder):
        found = scan_directory_path(str(folder)).globals
        return {each.name for each in found if each.safety.value == "dangerous"}

    assert flagged(direct.root) <= flagged(FIXTURES / fixture)
