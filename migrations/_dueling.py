"""The new stack's DQN with both dueling heads and atoms.

Up to Ray 2.40 it subtracted the mean over actions from the advantages; since then the mean over
atoms, which the softmax ignores. Centring is linear, so the last layer can do it instead.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import fsum

from rlckpt.agent import agent
from rlckpt.agent.checkpoint import Checkpoint
from rlckpt.findings import Finding
from rlckpt.formats.arrays import make_array, scalar
from rlckpt.formats.graph import mapping
from rlckpt.rules import Step, change

from ._new_stack import module_keywords, settings_in


def centre_advantages(checkpoint: Checkpoint, step: Step) -> Iterator[Finding]:
    for module in agent.policies(checkpoint):
        model = settings_in(module_keywords(checkpoint, module).get("model_config"))
        atoms, weights = scalar(model.get("num_atoms", 1)), module.weights
        if not model.get("dueling") or atoms == 1:
            continue
        for head in ("af", "_target_af"):
            last_layer = [name for name in weights if name.startswith(f"{head}.net.")][-2:]
            for name in last_layer:
                array = weights[name]
                # Each action has one run of numbers: its atoms' rows, or their biases.
                numbers, run = array.flat(), array.size // array.shape[0] * atoms
                actions = array.size // run
                means = [fsum(numbers[start::run]) / actions for start in range(run)]
                centred = [number - means[index % run] for index, number in enumerate(numbers)]
                mapping(module.stored_weights)[name] = make_array(centred, array.dtype, array.shape)
                yield change("centre the advantages in the last layer's weights", module.file)
