"""Which packages make a Ray release run."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from packaging.version import Version

from rlckpt.errors import RlckptError
from rlckpt.releases import Release

# gym 0.18 to 0.21 have metadata that installers now refuse. This one reads their spaces.
_OLDEST_GYM = Version("0.22.0")
# Environment markers, which have no `not`.
_INTEL_MAC = "sys_platform == 'darwin' and platform_machine == 'x86_64'"
_NO_INTEL_MAC = "sys_platform != 'darwin' or platform_machine != 'x86_64'"
_APPLE_SILICON = "sys_platform == 'darwin' and platform_machine == 'arm64'"
_OTHER_ARM = "sys_platform != 'darwin' and platform_machine != 'x86_64'"


@dataclass(frozen=True)
class Requirements:
    """Ray with the dependencies of its day, and a framework that many releases share."""

    release: Release
    python: tuple[int, int]
    framework: str
    libraries: Mapping[str, str]
    """Those that differ from the release's own: a numpy major, a gym or gymnasium version."""

    @classmethod
    def choose(
        cls, release: Release, python: tuple[int, int], framework: str, libraries: Mapping[str, str]
    ) -> Requirements:
        if python not in release.pythons:
            raise RlckptError(
                f"Ray {release} does not run on Python {dotted(python)}",
                hint=f"pass --python with one of {', '.join(map(dotted, release.pythons))}",
            )
        if framework not in ("torch", "tf", "tf2"):
            raise RlckptError(f"unknown framework {framework!r}", hint="use torch or tf")
        wanted = _significant(libraries)
        if framework != "torch":
            # RLlib needs Keras 2. The last TensorFlow with it predates numpy 2 and Python 3.12.
            framework, wanted["numpy"] = "tf", "1"
            if python > (3, 11):
                raise RlckptError(
                    f"no TensorFlow for Python {dotted(python)} works with RLlib",
                    hint="pass --python 3.11",
                )
        if "numpy" in wanted and int(wanted["numpy"]) not in release.numpy_majors:
            raise RlckptError(
                f"Ray {release} does not run with numpy {wanted['numpy']}",
                hint=f"use numpy {release.numpy_majors[-1]}",
            )
        if wanted.get("numpy") == "1" and python > (3, 12):
            raise RlckptError(
                f"numpy 1 does not run on Python {dotted(python)}", hint="pass --python 3.12"
            )
        own = _significant(release.libraries)
        return cls(release, python, framework, dict(sorted(wanted.items() - own.items())))

    @property
    def name(self) -> str:
        libraries = "".join(f"-{name}{version}" for name, version in self.libraries.items())
        return f"ray{self.release}-py{dotted(self.python)}-{self.framework}{libraries}"

    @property
    def cutoff(self) -> datetime.date:
        return self.release.date + datetime.timedelta(days=14)

    @property
    def pins(self) -> dict[str, str]:
        pins = {}
        if self._before("2.20"):
            pins["setuptools"] = "<70"  # Ray imports `pkg_resources._vendor`.
        if self.release.numpy_majors == [1]:
            pins["numpy"] = "<2"
        if self._before("2.4"):
            # Ray uses `np.bool`, and holds modules that an old protoc generated.
            pins.update(numpy="<1.24", protobuf="<3.20")
        if self._before("2.0"):
            pins["gym"] = f"=={_OLDEST_GYM}"
        if self.libraries.get("numpy") == "1":
            pins["pyarrow"] = "<26"  # Later ones need numpy 2, and do not declare it.
        for name, version in self.libraries.items():
            pins[name] = f"=={version}.*" if name == "numpy" else f"=={version}"
        return pins

    @property
    def overrides(self) -> list[str]:
        """The pins that hold against Ray's or torch's word. Other packages must fit the rest."""
        forced = ("setuptools", "gym", "gymnasium")
        return [name + version for name, version in self.pins.items() if name in forced]

    @property
    def ray(self) -> list[str]:
        # Imported, yet not required: by gym's CartPole, by DreamerV3, and by Ray Train.
        undeclared = ["pygame" if self._before("2.4") else "pillow"]
        if not self._before("2.51"):
            undeclared.append("pydantic")
        pins = [name + version for name, version in self.pins.items()]
        return [f"ray[rllib]=={self.release}", "msgpack-numpy", *undeclared, *pins]

    @property
    def frameworks(self) -> list[str]:
        """These are large, so as few versions as possible serve all releases."""
        if self.framework == "torch":
            return self._torch
        # Up to 2.40 a module of RLlib's fails to import without torch, and more and more use it.
        needs_torch = self._before("2.41") and not self._before("2.10")
        return [*self._tensorflow, *self._torch] if needs_torch else self._tensorflow

    @property
    def _torch(self) -> list[str]:
        if self._before("2.0"):
            return ["torch==1.11.0"]  # Ray 1.13 cannot restore the optimizers of a later one.
        if self.python <= (3, 10) and self._before("2.11"):
            return ["torch==1.13.1"]
        # The last torch for Intel Macs works only with numpy 1.
        return [
            f"torch>=2.3,<2.14; {_NO_INTEL_MAC}",
            f"torch==2.2.2; {_INTEL_MAC}",
            f"numpy<2; {_INTEL_MAC}",
        ]

    @property
    def _tensorflow(self) -> list[str]:
        if self.python <= (3, 8) or self._before("2.4"):
            version, for_apple, probability = "2.10.1", "tensorflow-macos==2.10.0", "0.18.0"
        else:
            version, for_apple, probability = "2.15.1", "tensorflow==2.15.1", "0.23.0"
        return [
            f"tensorflow-cpu=={version}; platform_machine == 'x86_64'",
            f"{for_apple}; {_APPLE_SILICON}",
            f"tensorflow=={version}; {_OTHER_ARM}",
            f"tensorflow-probability=={probability}",
        ]

    def _before(self, version: str) -> bool:
        return self.release.version < Version(version)


def dotted(python: tuple[int, int]) -> str:
    return f"{python[0]}.{python[1]}"


def _significant(libraries: Mapping[str, str]) -> dict[str, str]:
    """The part of each version that decides what a pickle looks like."""
    parts: dict[str, Callable[[Version], object]] = {
        "numpy": lambda version: version.major,
        "gym": lambda version: max(version, _OLDEST_GYM),
        "gymnasium": lambda version: version,
    }
    return {name: str(parts[name](Version(libraries[name]))) for name in parts if name in libraries}
