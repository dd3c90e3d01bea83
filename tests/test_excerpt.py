"""The lines that register a name, taken out of the script that they stand in."""

from textwrap import dedent

import pytest

from rlckpt.upgrade.needs import Need
from rlckpt.upgrade.port.finder import Finder
from rlckpt.verify.registrations import registrations


def found_in(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text))
    return registrations(Finder(folder), [Need("environment", "maze", ())])


def test_only_what_the_call_needs_is_taken_in_the_order_that_it_runs(tmp_path):
    script = """
        import sys, wandb
        import ray
        sys.path.append("lib")

        def train(steps):
            from ray.tune import register_env
            name, unused = "maze", 0
            ray.init()

            def make(config, size=SIZE):
                steps = [wall for wall in config["walls"]]
                return Maze(size, steps)

            register_env(NAME, make)
            register_env("other", make)

        try:
            from mazes import Maze
        except ImportError:
            from old_mazes import Maze
        NAME = "maze"
        WIDTH, HEIGHT = 3, 4
        SIZE: int = WIDTH * 2
        train(5)
    """
    (found,) = found_in(tmp_path, {"train.py": script})
    assert (found["place"], found["obstacle"]) == ("train.py:15", "")
    assert found["source"].replace("(WIDTH, HEIGHT)", "WIDTH, HEIGHT").split("\n") == [
        "import sys, wandb",
        "sys.path.append('lib')",
        "from mazes import Maze",
        "NAME = 'maze'",
        "WIDTH, HEIGHT = (3, 4)",
        "SIZE: int = WIDTH * 2",
        "from ray.tune import register_env",
        "def make(config, size=SIZE):",
        "    steps = [wall for wall in config['walls']]",
        "    return Maze(size, steps)",
        "register_env(NAME, make)",
        "",
    ]


@pytest.mark.parametrize(
    "before",
    [
        "def main(size):",
        "for size in (3, 4):",
        "size = parser.parse_args().size\nif True:",
        "size = 3\nsize += 1\nif True:",
        "size = {}\nsize['rows']['first'] = 3\nif True:",
        "size = []\nsize.append(3)\nif True:",
        "size = 3\ndef grow():\n    global size\n    size = 4\nif True:",
        "with open('size') as size:",
    ],
)
def test_a_value_that_only_the_run_gives_is_named(tmp_path, before):
    script = f"{before}\n    register_env('maze', lambda config: Maze(size))\n"
    (found,) = found_in(tmp_path, {"train.py": script})
    assert (found["source"], found["obstacle"]) == ("", "size gets its value as the script runs")


def test_a_name_that_means_two_things_is_not_merged(tmp_path):
    script = """
        size = 3
        def make(size_of):
            return Maze(size)
        def main():
            size = 4
            register_env("maze", lambda config: make(size))
    """
    assert found_in(tmp_path, {"train.py": script})[0]["obstacle"] == "size has two meanings"


def test_the_script_that_trains_comes_first_and_keeps_its_package(tmp_path):
    line = "tune.register_env(name='maze', env_creator=dict)\n"
    files = {"a_demo.py": line, "broken.py": f"{line}(", "rl/__init__.py": "", "rl/train.py": line}
    found = [(each["place"], each["package"], each["folder"]) for each in found_in(tmp_path, files)]
    assert found == [("rl/train.py:1", "rl", str(tmp_path)), ("a_demo.py:1", "", str(tmp_path))]
