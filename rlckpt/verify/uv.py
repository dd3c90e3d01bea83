"""Run uv with the package sources that the user gave to uv or to pip."""

from __future__ import annotations

import ast
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from uv import find_uv_bin


class UvError(Exception):
    """uv failed. The message is what it printed."""

    @property
    def summary(self) -> str:
        """The error and its first cause on one line, without the warnings before them."""
        causes = str(self).split("error: ", 1)[-1].split("cause: ")
        return ": ".join(" ".join(cause.split()) for cause in causes[:2])[:300]

    @property
    def is_unsolvable(self) -> bool:
        return "No solution found" in str(self)


def pip_settings() -> dict[str, str]:
    """What `pip install` would use, from pip's config files and environment variables."""
    command = [sys.executable, "-I", "-m", "pip", "config", "list"]
    quiet_off = {**os.environ, "PIP_QUIET": "0"}
    listing = subprocess.run(command, capture_output=True, text=True, env=quiet_off).stdout
    entries = [line.partition("=") for line in listing.splitlines()]
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")  # Later ones win.
        for key, _, value in entries
        if key.startswith(section)
    }


class Uv:
    """uv, at work on the virtual environment in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        pip = pip_settings()
        # uv adds a requirements file's sources to its own, and keeps its own default index.
        self._sources = [
            f"--{option} {_absolute(location)}"
            for option in ("index-url", "extra-index-url", "find-links")
            for location in pip.get(option, "").split()
        ]
        if pip.get("no-index", "").lower() in {"1", "y", "yes", "t", "true", "on"}:
            self._sources.append("--no-index")
        from_pip = {
            "SSL_CERT_FILE": pip.get("cert"),
            "SSL_CLIENT_CERT": pip.get("client-cert"),
            "ALL_PROXY": pip.get("proxy"),
            "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
            # pip weighs all its indexes together; uv would stop at the first that has the name.
            "UV_INDEX_STRATEGY": pip.get("extra-index-url") and "unsafe-best-match",
        }
        self._environ = {name: value for name, value in from_pip.items() if value}
        self._environ.update(os.environ)

    def create(self, python: str) -> None:
        self._run("venv", "--no-project", "--python", python, str(self.folder))

    def install(self, wanted: Sequence[str], *options: str, overrides: Sequence[str] = ()) -> None:
        """Install `wanted`. An override replaces whatever any package asks for."""
        with TemporaryDirectory() as scratch:
            requirements, forced = Path(scratch, "wanted.txt"), Path(scratch, "forced.txt")
            requirements.write_text("\n".join([*self._sources, *wanted]), encoding="utf-8")
            forced.write_text("\n".join(overrides), encoding="utf-8")
            files = ["--requirements", str(requirements), "--overrides", str(forced)]
            self._run("pip", "install", "--python", str(self.folder), *files, *options)

    def has_wheel(self, requirement: str, python: str) -> bool:
        """Whether the index has a wheel whose tags admit `python` on Linux."""
        platform = (f"--python-version={python}", "--python-platform=x86_64-manylinux_2_34")
        anew = ("--dry-run", "--reinstall", "--no-deps", "--only-binary=:all:")
        try:
            self.install([requirement], *platform, *anew)
        except UvError as error:
            if not error.is_unsolvable:
                raise
            return False
        return True

    def _run(self, *arguments: str) -> None:
        result = subprocess.run(
            [find_uv_bin(), "--no-progress", "--color=never", *arguments],
            # The current folder may be a stranger's checkpoint, with a uv.toml of its own.
            cwd=self.folder.parent,
            env={**self._environ, "UV_NO_WRAP": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if result.returncode:
            raise UvError(result.stderr)


def _absolute(location: str) -> str:
    return location if ":/" in location else Path(location).expanduser().resolve().as_uri()
