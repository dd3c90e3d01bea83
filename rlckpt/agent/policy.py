"""A policy, and the optimizers that train it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rlckpt.agent.entries import Entries
from rlckpt.agent.settings import Settings
from rlckpt.agent.spaces import Space, read_space
from rlckpt.formats.arrays import Array, as_array, scalar
from rlckpt.formats.graph import mapping
from rlckpt.formats.values import name_of

Connector = tuple[str, Any]
"""One of the old stack's: its name and its state."""


@dataclass(frozen=True)
class Optimizer:
    """The state of one torch optimizer."""

    policy_id: str | None
    role: str
    """`default_optimizer`, or for SAC and its kin `policy`, `qf`, `qf_twin` or `alpha`."""
    groups: list[Entries]
    """The settings of each group of parameters: `lr`, `betas`, `eps`, `weight_decay` and so on."""
    moments: Entries
    """By the parameter's number: its `step`, `exp_avg` and `exp_avg_sq`."""

    @property
    def parameters(self) -> list[Any]:
        """Their numbers. Ray trains with one group."""
        listed = self.groups[0].get("params", ()) if self.groups else ()
        wrapped = as_array(listed)  # For some releases, a migration stores an array of objects.
        return [*(wrapped.data if wrapped else listed)]

    def set_parameters(self, numbers: list[Any], moments: Mapping[Any, Any] | None = None) -> None:
        self.groups[0]["params"] = numbers
        if moments is not None:
            self.moments.replace(moments)


class Policy(ABC):
    """A Policy of the old stack, or an RLModule of the new one.

    What only the other kind has is empty.
    """

    id: str
    file: str
    """The one that holds its weights."""

    @property
    @abstractmethod
    def stored_class(self) -> Any:
        """A class, or its name."""

    @property
    @abstractmethod
    def stored_weights(self) -> Any:
        """For reading. TensorFlow's eager policies store a list, and some a dict of dicts."""

    @property
    @abstractmethod
    def tensors(self) -> Entries:
        """The stored weights by name, for editing."""

    @property
    @abstractmethod
    def optimizers(self) -> list[Optimizer]: ...

    @abstractmethod
    def stored_space(self, name: str) -> Any: ...

    @abstractmethod
    def unpack(self) -> None:
        """Make the numbers of weights and moments readable, where `torch.save` keeps them apart."""

    @property
    def config(self) -> Settings | None:
        """A Policy's own copy of the config."""
        return None

    @property
    def arguments(self) -> Entries:
        """The keywords that an RLModule is built from."""
        return Entries(None)

    @property
    def model_config(self) -> Entries:
        """An RLModule's."""
        return Entries(None)

    @property
    def catalog(self) -> Any:
        """The class that builds an RLModule's networks, or its name."""
        return None

    @property
    def class_name(self) -> str | None:
        stored = self.stored_class
        return stored if isinstance(stored, str) else name_of(stored)

    @property
    def observation_space(self) -> Space | None:
        return read_space(self.stored_space("observation_space"))

    @property
    def action_space(self) -> Space | None:
        return read_space(self.stored_space("action_space"))

    @property
    def weights(self) -> dict[str, Array]:
        return dict(arrays_in(self.stored_weights))

    def rename_weights(self, layers: Mapping[str, str]) -> None:
        """Follow the network's attributes to their new names."""
        self.tensors.rename(
            {
                name: new + name.removeprefix(old)
                for name in self.tensors
                for old, new in layers.items()
                if str(name).startswith(f"{old}.")
            }
        )


class Policies(list[Policy]):
    def of_class(self, ending: str) -> list[Policy]:
        return [policy for policy in self if (policy.class_name or "").endswith(ending)]

    def all_from(self, package: str) -> bool:
        return all((policy.class_name or "").startswith(f"{package}.") for policy in self)


def arrays_in(stored: Any) -> Iterator[tuple[str, Array]]:
    pending, seen = [("", stored)], set()
    for name, value in pending:
        if array := as_array(value):
            yield name[1:], array
        elif id(value) not in seen:
            seen.add(id(value))
            held = enumerate(value) if isinstance(value, list | tuple) else mapping(value).items()
            pending += ((f"{name[:1000]}.{scalar(key)}", item) for key, item in held)
