"""An action distribution of the old stack, under the new stack's interface."""

from __future__ import annotations

from typing import Any

import tree


class Distribution:
    """The old ones take one axis before an action's own, and the new stack may give two."""

    def __init__(self, module: Any, logits: Any, greedy: bool = False) -> None:
        self.module, self.logits, self.greedy = module, logits, greedy
        self.old = module.distribution(logits.reshape(-1, logits.shape[-1]), module.model)

    def to_deterministic(self) -> Any:
        return type(self)(self.module, self.logits, True)

    def sample(self) -> Any:
        return self.shaped(self.old.deterministic_sample() if self.greedy else self.old.sample())

    def rsample(self) -> Any:
        """The one old distribution that SAC's gradients pass through always samples like this."""
        return self.sample()

    def sample_and_logp(self) -> Any:
        actions = self.sample()
        return actions, self.logp(actions)

    def rsample_and_logp(self) -> Any:
        return self.sample_and_logp()

    def logp(self, actions: Any) -> Any:
        rows = tree.map_structure(lambda x: x.flatten(0, self.logits.ndim - 2), actions)
        return self.shaped(self.old.logp(self.module.inputs.as_stored(rows, 1)))

    def entropy(self) -> Any:
        return self.shaped(self.old.entropy())

    def kl(self, other: Any) -> Any:
        return self.shaped(self.old.kl(other.old))

    def shaped(self, value: Any) -> Any:
        axes = self.logits.shape[:-1]
        return tree.map_structure(lambda x: x.reshape((*axes, *x.shape[1:])), value)
