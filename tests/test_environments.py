"""Environments are built by real uv, here from a folder of tiny wheels."""

import json
import os
import socket
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from packaging.requirements import Requirement

from rlckpt import RlckptError
from rlckpt.releases import resolve
from rlckpt.verify import environments
from rlckpt.verify.requirements import Requirements

HERE = sys.version_info[:2]
RAY = replace(resolve("2.12"), pythons=[HERE])


def wheel(folder, name, version, *requires):
    folder.mkdir(parents=True, exist_ok=True)
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nProvides-Extra: rllib"]
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        needs = [f"Requires-Dist: {each}" for each in requires]
        archive.writestr(f"{stem}.dist-info/METADATA", "\n".join(metadata + needs) + "\n")
        archive.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{stem}.dist-info/RECORD", "")
    return path


def index(folder, *wheels):
    """A package index that, like many mirrors, gives no upload dates."""
    for path in wheels:
        page = folder / path.name.partition("-")[0].replace("_", "-") / "index.html"
        page.parent.mkdir(parents=True, exist_ok=True)
        with page.open("a") as file:
            file.write(f'<a href="{path.as_uri()}">{path.name}</a>\n')
    return folder.as_uri()


def packages(interpreter):
    found = interpreter.parents[1].glob("lib/*/site-packages/*.dist-info")
    return dict(folder.stem.split("-") for folder in found)


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """Nothing of this machine's settings, and no network. pip is pointed at the wheels."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    folder = tmp_path / "wheels"
    settings = {
        "RLCKPT_CACHE": tmp_path / "cache",
        "UV_CACHE_DIR": tmp_path / "uv",
        "UV_OFFLINE": "1",
        "UV_NO_CONFIG": "1",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_FIND_LINKS": folder,
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    wheel(folder, "ray", "2.12.0", "numpy", "gymnasium==0.28.1")
    wheel(folder, "torch", "2.13.0+cpu", "setuptools>=77")
    for each in ("msgpack-numpy 0.4", "pillow 10", "numpy 1.26", "numpy 2.0", "setuptools 69"):
        wheel(folder, *each.split())
    for each in ("setuptools 80", "gymnasium 0.28.1", "gymnasium 1.0.0"):
        wheel(folder, *each.split())
    return folder


def test_installing_torch_keeps_the_pins(wheels):
    found = packages(environments.ensure(RAY))
    assert (found["torch"], found["setuptools"], found["numpy"]) == ("2.13.0+cpu", "69", "1.26")


def test_torch_from_find_links_beats_a_newer_download(wheels, tmp_path, monkeypatch):
    newer = wheel(tmp_path / "remote", "torch", "2.13.1")
    monkeypatch.setenv("PIP_INDEX_URL", index(tmp_path / "index", newer))
    assert packages(environments.ensure(RAY))["torch"] == "2.13.0+cpu"


def test_a_library_on_request_overrides_rays_pin(wheels):
    interpreter = environments.ensure(RAY, libraries={"gymnasium": "1.0.0"})
    assert packages(interpreter)["gymnasium"] == "1.0.0"


def test_other_packages_are_chosen_to_fit_the_numpy(wheels):
    wheel(wheels, "pillow", "11", "numpy>=2")
    found = packages(environments.ensure(RAY))
    assert (found["numpy"], found["pillow"]) == ("1.26", "10")


def test_indexes_from_pips_config_file_are_weighed_together(wheels, tmp_path, monkeypatch):
    main = index(tmp_path / "main", *wheels.iterdir())
    extra = index(tmp_path / "extra", wheel(tmp_path / "few", "ray", "2.61.0"))
    config = tmp_path / "pip.conf"
    config.write_text(f"[global]\nindex-url = {main}\n[install]\nextra-index-url = {extra}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(config))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path))
    monkeypatch.delenv("PIP_FIND_LINKS")
    assert packages(environments.ensure(RAY))["ray"] == "2.12.0"


def test_uvs_and_pips_sources_add_up(wheels, tmp_path, monkeypatch):
    (tmp_path / "more").mkdir()
    ray = next(wheels.glob("ray-*"))
    ray.rename(tmp_path / "more" / ray.name)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "more"))
    assert {"ray", "torch"} <= packages(environments.ensure(RAY)).keys()


def test_concurrent_runs_build_once(wheels):
    said = []
    with ThreadPoolExecutor(3) as pool:
        built = set(pool.map(lambda _: environments.ensure(RAY, progress=said.append), range(3)))
    assert len(built) == 1
    assert said.count("Installing Ray 2.12.0") == 1
    said.clear()
    own = {"gymnasium": RAY.libraries["gymnasium"]}  # Its numpy would be refused on Python 3.13.
    assert {environments.ensure(RAY, libraries=own, progress=said.append)} == built
    assert said == []


def test_a_killed_build_is_not_trusted(wheels):
    script = (
        "import dataclasses, os, sys, rlckpt.releases as r, rlckpt.verify.environments as e\n"
        "ray = dataclasses.replace(r.resolve('2.12'), pythons=[sys.version_info[:2]])\n"
        "e.ensure(ray, progress=lambda text: 'torch' in text and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert [each.ready for each in environments.installed()] == [False]
    assert "torch" in packages(environments.ensure(RAY))


def test_with_no_network_it_points_to_python(wheels, monkeypatch):
    monkeypatch.delenv("PIP_FIND_LINKS")
    monkeypatch.delenv("UV_OFFLINE")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "PIP_INDEX_URL", f"http://me:secret@127.0.0.1:{refusing.getsockname()[1]}"
        )
        with pytest.raises(RlckptError, match="none is cached") as raised:
            environments.ensure(RAY)
    assert "secret" not in str(raised.value)
    assert "--python" in raised.value.hint
    assert "\n" not in str(raised.value)
    assert environments.installed() == []


def test_a_cache_that_cannot_be_written_is_named(wheels, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(RlckptError, match="cannot write to the cache"):
        environments.ensure(RAY)


@pytest.mark.parametrize(
    ("version", "python", "framework", "libraries", "cause"),
    [
        ("2.61", (3, 10), "torch", {}, "does not run on Python 3.10"),
        ("2.9", (3, 11), "torch", {"numpy": "2.1.0"}, "does not run with numpy 2"),
        ("2.61", (3, 13), "torch", {"numpy": "1"}, "numpy 1 does not run on Python 3.13"),
        ("2.61", (3, 12), "tf2", {}, "no TensorFlow"),
        ("2.9", (3, 11), "jax", {}, "unknown framework"),
    ],
)
def test_what_cannot_work_is_refused(version, python, framework, libraries, cause):
    with pytest.raises(RlckptError, match=cause):
        Requirements.choose(resolve(version), python, framework, libraries)


@pytest.mark.parametrize(
    ("system", "machine", "release", "python", "framework", "wanted"),
    [
        ("linux", "x86_64", "2.40", (3, 11), "torch", ["torch<2.14,>=2.3"]),
        ("darwin", "arm64", "2.40", (3, 11), "torch", ["torch<2.14,>=2.3"]),
        ("darwin", "x86_64", "2.40", (3, 11), "torch", ["torch==2.2.2", "numpy<2"]),
        ("darwin", "x86_64", "2.2", (3, 8), "tf", ["tensorflow-cpu==2.10.1"]),
        ("darwin", "arm64", "2.2", (3, 8), "tf", ["tensorflow-macos==2.10.0"]),
        ("linux", "aarch64", "2.2", (3, 8), "tf", ["tensorflow==2.10.1"]),
        ("darwin", "arm64", "2.61", (3, 11), "tf", ["tensorflow==2.15.1"]),
    ],
)
def test_each_platform_gets_a_framework_that_has_a_wheel_there(
    system, machine, release, python, framework, wanted
):
    platform = {"sys_platform": system, "platform_machine": machine}
    needs = Requirements.choose(resolve(release), python, framework, {})
    marked = [each for each in map(Requirement, needs.frameworks) if each.marker]
    found = [f"{it.name}{it.specifier}" for it in marked if it.marker.evaluate(platform)]
    assert found == wanted


def test_onnxruntime_gets_an_environment_of_its_own(wheels, cli):
    wheel(wheels, "onnxruntime", "1.20")
    interpreter = environments.ensure_onnxruntime()
    assert packages(interpreter) == {"onnxruntime": "1.20"}
    assert interpreter.parents[1].name in cli("envs", "list").stdout
    assert cli("envs", "remove", "--all").stdout.startswith("Removed 1 environment")


def test_listing_and_removing(wheels, cli):
    name = environments.ensure(RAY).parents[1].name
    bystander = environments.cache_folder() / "ray-notes"
    bystander.mkdir()
    assert name in cli("envs", "list").stdout
    for arguments in (["2.1"], ["../environments"], []):
        refused = cli("envs", "remove", *arguments)
        assert (refused.returncode, "hint:" in refused.stderr) == (2, True)
    removed = json.loads(cli("envs", "remove", "2.12", "--json").stdout)
    assert [each["name"] for each in removed["environments"]] == [name]
    assert cli("envs", "remove", "--all").stdout == "Removed 0 environments\n"
    assert bystander.exists()
