"""Bytecode from real interpreters is read as source, and behaves the same on another."""

import json
import os
import pickle
import random
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from generated_functions import Generator

from rlckpt.errors import RlckptError
from rlckpt.formats import bytecode
from rlckpt.formats.bytecode.code import Code, UntranslatableError, dotted, known_pythons
from rlckpt.formats.bytecode.compiler import (
    code_from,
    compile_function,
    find_interpreter,
    request_for,
)
from rlckpt.formats.bytecode.decompiler import decompile, decompile_any
from rlckpt.formats.bytecode.statements import source

PACKAGE = Path(bytecode.__file__).parent
PYTHONS = known_pythons()
each_python = pytest.mark.parametrize("python", PYTHONS, ids=dotted)


def interpreter(python):
    return find_interpreter(python) or pytest.skip(f"Python {dotted(python)} is not installed")


def ask(python, job, items):
    command = [interpreter(python), "-I", Path(__file__).with_name("bytecode_child.py"), PACKAGE]
    request = pickle.dumps((job, items), 4)
    return pickle.loads(subprocess.check_output(command, input=request, timeout=120))


def compiled(python, *functions):
    sources = [
        "def outer(near):\n " + ("return " * text.startswith("lambda") + text).replace("\n", "\n ")
        for text in functions
    ]
    return list(map(code_from, ask(python, "code_of", sources)))


@each_python
def test_the_opcode_table_is_the_interpreters_own(python):
    printed = subprocess.check_output([interpreter(python), "-I", PACKAGE / "dump_opcodes.py"])
    stored = json.loads((PACKAGE / "opcodes.json").read_text())
    assert json.loads(printed) == stored[dotted(python)]


@each_python
def test_a_translation_does_what_the_source_does_on_the_target(python):
    installed = [each for each in PYTHONS[1:] if find_interpreter(each)]
    target = installed[(PYTHONS.index(python) + 2) % len(installed)]
    sources = [Generator(f"{python}{seed}").function() for seed in range(120)]
    originals = dict(zip(sources, map(code_from, ask(python, "code_of", sources)), strict=True))
    requests = {}
    for text, code in originals.items():
        try:
            # No code means that this Python lacks the syntax.
            requests[text] = code and request_for(decompile_any(code), code)
        except UntranslatableError as error:
            assert "break" in str(error) or "tangled" in str(error), text
    requests = {text: request for text, request in requests.items() if request}
    assert len(requests) > 0.8 * len(originals)
    expected = ask(target, "behaviour", ask(target, "code_of", list(requests)))
    actual = ask(target, "behaviour", ask(target, "translated", list(requests.values())))
    assert dict(zip(requests, actual, strict=True)) == dict(zip(requests, expected, strict=True))


@each_python
def test_usual_functions_come_back_as_they_were_written(python):
    texts = [
        "lambda agent_id, *args, **kwargs: f'policy_{agent_id % near}'",
        "lambda a, e, worker: 'main' if e.episode_id % 2 == a else random.choice(['x', 'y'])",
        "lambda a: 'p_' + ('x' if a.startswith('s') and near else 'y')",
        "lambda pid, batch: pid in {'a', 'b'} or not batch",
        "lambda config: Env(size=near[1:], **config)",
        "lambda env: [make(env) for make in near if make]",
        "def f(a, *, b):\n    if 0 <= a < 3:\n        return TABLE[a]\n    raise KeyError(a)",
        "def f(a, worker):\n    del worker\n    team, *rest = a.split('_')\n    return team",
        "def f(a):\n    global turn\n    turn += 1\n    near[a] += turn\n    near.calls += 1",
        "def f(config):\n    from ..envs import Env\n    import a.b.c as d\n    return Env(d)",
    ]
    assert [source(decompile(code, python)) for code in compiled(python, *texts)] == texts


@pytest.mark.parametrize("python", PYTHONS[3:], ids=dotted)
def test_a_match_against_constants_becomes_conditions(python):
    text = "def f(a):\n match a:\n  case 'x' | 'y': return 1\n  case 'z': return 2\n return 3"
    (code,) = compiled(python, text)
    assert source(decompile(code, python)).split("\n    ")[1::2] == [
        "if a == 'x' or a == 'y':",
        "if a == 'z':",
        "return 3",
    ]


@each_python
def test_what_lies_outside_the_subset_is_refused_by_name(python):
    reasons = {
        "def f(a):\n while a(): near()": "while loop",
        "def f(a):\n try: return a()\n except KeyError: return 0": "try or with",
        "def f(a):\n with a: return 1": "try or with",
        "def f(a):\n yield a": "yield or await",
        "async def f(a): return a": "yield or await",
        "def f(a):\n a.b = a.c = 1": "kind of assignment",
        "def f(a):\n global g; del g": "del of a global",
        "def f(a):\n class C: pass": "a class",
        "def f(a):\n @a\n def g(): pass\n return g": "decorator",
    }
    for code, reason in zip(compiled(python, *reasons), reasons.values(), strict=True):
        with pytest.raises(UntranslatableError, match=reason):
            decompile(code, python)


@each_python
def test_a_call_and_a_test_tell_which_python_compiled_it(python):
    (code,) = compiled(python, "lambda a: 'x' if a.lower() in near else 'y'")
    assert code.pythons() == [python]


@each_python
def test_damaged_bytecode_is_refused_or_read_but_never_crashes(python):
    chance, refused = random.Random(0), 0
    sources = [Generator(seed).function() for seed in range(30)]
    for code in filter(None, map(code_from, ask(python, "code_of", sources))):
        for _ in range(8):
            damaged = bytearray(code.code)
            damaged[chance.randrange(len(damaged))] = chance.choice([*damaged, 0, 1, 2, 255])
            field = chance.choice([{}] * 9 + [{"consts": ()}, {"names": ("a b",) * 9}])
            try:
                source(decompile_any(replace(code, code=bytes(damaged), **field)))
            except UntranslatableError:
                refused += 1
    assert refused > 50


def test_conditions_that_would_multiply_without_end_are_refused():
    body = "".join(f"\n if a > {n}:\n  a()\n  if near: return {n}" for n in range(60))
    (code,) = compiled((3, 11), f"def f(a):{body}")
    with pytest.raises(UntranslatableError, match=r"tangled|too long"):
        decompile(code, (3, 11))


@pytest.mark.parametrize("arguments", [(), ("x",) * 16, (0,) * 18])
def test_arguments_that_make_no_code_object_are_refused(arguments):
    with pytest.raises(UntranslatableError):
        Code.from_arguments(arguments)


@each_python
def test_a_compiled_function_keeps_its_name_place_and_scopes(python):
    (code,) = compiled((3, 11), "def outer_name(a):\n return a and outer(near)")
    code = replace(code, name="outer", firstlineno=40)
    made = compile_function(decompile(code, (3, 11)), code, python, interpreter(python))
    assert (made.name, made.filename, made.firstlineno) == ("outer", "generated.py", 40)
    assert (made.names, made.freevars) == (("outer",), ("near",))
    assert made.is_for(python)


def test_a_python_that_pyenv_has_but_has_not_selected_is_found(monkeypatch):
    root = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    if not any(root.glob("versions/3.8.*")):
        pytest.skip("pyenv has no Python 3.8")
    monkeypatch.setenv("PATH", os.pathsep.join([str(root / "shims"), os.defpath]))
    monkeypatch.setenv("PYENV_VERSION", "system")
    assert find_interpreter.__wrapped__((3, 8))


def test_an_interpreter_of_another_version_is_an_error():
    (code,) = compiled((3, 11), "lambda: 1")
    with pytest.raises(RlckptError, match=r"is Python 3\.11, not 3\.12"):
        compile_function(decompile(code, (3, 11)), code, (3, 12), interpreter((3, 11)))
