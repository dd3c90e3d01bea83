"""Text is masked unless it is plainly harmless."""

import argparse
import collections
import pathlib
import pickle

import cloudpickle
import numpy as np
import pytest

from rlckpt.agent.agent import Agent
from rlckpt.agent.secrets import display
from rlckpt.agent.secrets_in_code import display_source
from rlckpt.agent.secrets_in_errors import without_secrets
from rlckpt.formats import by_value
from rlckpt.formats.pickle_reader import read_pickle
from rlckpt.printed.literals import Literals
from rlckpt.releases import minors
from rlckpt.rules import facts_of
from rlckpt.store.staging import write_files

SECRETS = ("swordfish", "hunter2", "9fK2mQ7xLp0ZtR4vWb8N")


def forms(secret):
    """What people put into an `env_config`."""
    return [
        {"token": secret},
        {"tokens": [secret]},
        {"authToken": secret},
        {"OPENAI_KEY": secret},
        {"pw": secret},
        {"geheim": secret},
        {"client_id": secret},
        {"license": secret},
        {"credentials": {"name": secret}},
        {"api_keys": {secret: "alice"}},
        {"env": {"DB": secret}},
        {"command": f"sim --token {secret}"},
        {"mode": f"sim -p {secret}"},
        {"mode": ["--api_key", secret]},
        {"name": ("password", secret)},
        {"args": [f"--key={secret}"]},
        {"odbc": f"Server=db;Uid=me;Pwd={secret};"},
        {"db": f"postgresql://u:a/{secret}@h"},
        {"db": f"postgresql://u:p@{secret}@h/x"},
        {"dataset": f"s3://KEY:{secret}@bucket/x"},
        {"cache": f"redis://:{secret}@h:6379"},
        {"url": f"https://h/x?sig={secret}"},
        {"url": f"https://hooks.example.com/services/{secret}"},
        {"url": f"https://h/x#{secret}"},
        {"name": f"me:{secret}"},
        {"name": f"me:{secret}@host"},
        {"name": f"Bearer {secret}"},
        {"headers": [("Authorization", secret)]},
        {"headers": {"X-Custom": secret}},
        {"account": ("me", secret)},
        {"body": f'{{"pass": "{secret}"}}'},
        {"yaml": f"user: me\npass: {secret}"},
        {"pem": f"-----BEGIN KEY-----\n{secret}\n-----END KEY-----"},
        {"name": secret.encode()},
        {"blob": bytearray(secret.encode())},
        {"pool": {secret}},
        {"text": np.str_(secret)},
        {"options": argparse.Namespace(access=secret)},
        {"options": collections.OrderedDict(access=secret)},
        {"options": pickle.dumps({"access": secret})},
        {"long": "a" * 2000 + secret},
    ]


FUNCTIONS = [
    "lambda config: connect('https://me:SECRET@h')",
    "lambda agent: login('me', 'SECRET')",
    "lambda agent, token='SECRET': agent",
    "lambda agent, *, options={'pw': 'SECRET'}: agent",
    "lambda agent: connect(password='SECRET')",
    "lambda agent: f'https://h/{agent}?key=SECRET'",
    "lambda agent: {'Authorization': 'SECRET'}",
    "lambda agent: run(['sim', '--token', 'SECRET'])",
    "lambda agent: environ.get('TOKEN', 'SECRET')",
    "lambda agent, password: password == 'SECRET'",
    "def f(agent):\n    access = 'SECRET'\n    return connect(access)",
    "def f(agent):\n    'Log in with SECRET'\n    return b'SECRET'",
]


def stored(value):
    return read_pickle(cloudpickle.dumps(value)).value


def function(source, **captured):
    exec(source if source.startswith("def") else f"f = {source}", captured)
    return stored(captured["f"])


def program(key, value):
    literals = Literals()
    expression = literals.setting(key, value)
    return "\n".join([*literals.imports, *literals.definitions, f"value = {expression}"])


@pytest.mark.parametrize("secret", SECRETS)
def test_no_form_of_a_secret_is_shown(secret):
    for form in map(stored, forms(secret)):
        ((key, value),) = form.items()
        assert secret not in display("env_config", form, 10_000)
        assert secret not in display(f"env_config.{key}", value, 10_000)
        assert secret not in program("env_config", form)


@pytest.mark.parametrize("source", FUNCTIONS)
def test_no_secret_in_a_stored_function_is_shown(source):
    held = function(source.replace("SECRET", "swordfish"))
    shown = display_source(by_value.view(held), "policy_mapping_fn")
    assert ("***" in shown, "swordfish" in shown) == (True, False)
    assert "swordfish" not in program("policy_mapping_fn", held)


@pytest.mark.parametrize(
    "generated",
    [
        "9fK2mQ7xLp0ZtR4vWb8N",
        "sk-proj-Ab3dEf6hIj9kLm2nOp5q",
        "0f8fad5b-d9cb-469f-a165-70867728950e",
        "5d41402abc4b2a76b9719d911017c592",
        "wJalrXUtnFEMI/K7MDENG/bPxRfiCYzEXAMPLEKEY",
        "/wJalrXUtnFEMI/K7MDENG/bPxRfiCYzEXAMPLEKEY",
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.dBjftJeZ4CVPmB92K27uhbUJU1p1r",
    ],
)
def test_a_generated_key_is_no_name(generated):
    assert (display("env_config.name", generated), display("a", {generated: 1})) == (
        "***",
        "{***: 1}",
    )


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("env", "CartPole-v1"),
        ("env", "ale_py:ALE/Pong-v5"),
        ("env", "MiniGrid-DoorKey-8x8-v0"),
        ("env", "knights_archers_zombies_v10"),
        ("policies_to_train", ["archer_0", "main"]),
        ("model.fcnet_activation", "LeakyReLU"),
        ("model.custom_model", "gated"),
        ("action_mask_key", "legal"),
        ("logger_config.type", "ray.tune.logger.UnifiedLogger"),
        ("env_config", {"map_name": "3s5z", "render": "rgb_array", "device": "cuda:0"}),
        ("env_config", {"prices": "data/prices_2020.csv", "maps": "/home/me/maps"}),
        ("env_config", {"tokenizer": "bert-base-uncased", "server": "http://localhost:8000"}),
        ("env_config", {"key_reward": 0.5, "token_dim": 64, "use_auth": True, "password": None}),
        ("env_config.secret", [1234, False, ""]),
        ("input", "s3://bucket/episodes"),
        ("", "2.5.1"),
    ],
)
def test_ordinary_things_stay_readable(key, value):
    assert display(key, value) == repr(value)


def test_a_masked_url_keeps_its_server_only_if_it_holds_no_login():
    assert display("", "https://h.io:8/a?b") == "'https://h.io:8/***'"
    assert display("", "https://me:12/a@h.io") == "'https://***'"


def test_none_of_rays_own_defaults_is_masked():
    defaults = {
        (key, display(key, value, 10_000))
        for release in minors()
        for algorithm in release.algorithms
        for key, value in facts_of(release, algorithm).defaults.items()
    }
    assert len(defaults) > 500
    assert {(key, shown) for key, shown in defaults if "***" in shown} == set()


def test_a_mapping_function_stays_readable():
    source = "lambda agent, **k: f'scout_{agent[-1]}' if agent.startswith('archer') else k['guard']"
    assert display_source(by_value.view(function(source)), "policy_mapping_fn") == source


def test_a_program_stops_until_it_is_given_what_is_masked(monkeypatch):
    settings = {"token": "hunter2", "token_dim": 64, "maps": pathlib.Path("/data/maps")}
    settings["url"] = function("lambda host: f'https://me:swordfish@{host}'")
    text = program("env_config", {**stored({**settings, "url": None}), "url": settings["url"]})
    monkeypatch.setenv("MASKED_TOKEN", "hunter2")
    with pytest.raises(KeyError, match="MASKED_URL"):
        exec(text, {})
    monkeypatch.setenv("MASKED_URL", "https://me:swordfish@")
    exec(text, names := {})
    assert names["value"].pop("url")("h") == "https://me:swordfish@h"
    assert names["value"] == {"token": "hunter2", "token_dim": 64, "maps": settings["maps"]}


def test_functions_that_capture_one_name_keep_their_own_values():
    pair = [function("lambda: config + n", config=10, n=n) for n in (1, 2)]
    exec(program("env_config", pair) + "\nconfig = None", names := {})
    assert [each() for each in names["value"]] == [11, 12]


def test_an_error_does_not_quote_a_secret():
    settings = {"db": "sql://me:swordfish@h", "token": "hunter2", "map": "forest"}
    config = {"env_config": settings, "on_reset": function("lambda: login('letmein')")}
    error = "forest: no 'swordfish', hunter2 or letmein at s3://a:b/c@d, nor https://h/?sig=x"
    assert without_secrets(error, [config]) == (
        "forest: no '***', *** or *** at s3://***@d, nor https://h/?***"
    )


def test_no_command_prints_or_records_a_secret(copy_of, tmp_path, cli):
    agent = Agent.open(copy_of("2.5.1/ppo-filter"))
    settings = {f"form_{n}": stored(form) for n, form in enumerate(forms("swordfish"))}
    settings |= {
        f"code_{n}": function(f.replace("SECRET", "swordfish")) for n, f in enumerate(FUNCTIONS)
    }
    settings |= {"users": {"swordfish-9fK2mQ7xLp0ZtR4vWb8N": 1}}
    for config in agent.complete_configs:
        config.update(env="sim --token swordfish", env_config=settings, logger_config=settings)
        config["input_"] = "postgresql://u:a/swordfish@h"
    (root := tmp_path / "planted").mkdir()
    write_files(agent.raw, root)
    accept = "--accept=logger_config"
    results = [
        cli("inspect", root, "--to=2.61", "--json"),
        cli("inspect", root, "--to=2.61", "--code"),
        cli("diff", root, "2.61", "--json"),
        cli("check", root, "--to=2.61", "--json", "--junit=j.xml", "--markdown=s.md"),
        cli(
            "migrate",
            root,
            "--to=2.61",
            accept,
            "--set=env_config.a=swordfish",
            "-o",
            "out",
            "--json",
        ),
    ]
    files = [tmp_path / name for name in ("j.xml", "s.md", "out/rlckpt_migration.json")]
    shown = [each.stdout + each.stderr for each in results] + [each.read_text() for each in files]
    assert [("logger_config" in each, "swordfish" in each) for each in shown] == [(True, False)] * 8
    assert cli("export", root, "-o", "served.py").returncode == 0
    assert "swordfish" not in (tmp_path / "served.py").read_text()
    assert "return b'swordfish'" in cli("inspect", root, "--show-secrets").stdout
