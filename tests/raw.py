"""Reach into a checkpoint by Ray's own file names and keys, as the product's rules may not."""

from fnmatch import fnmatchcase

from rlckpt.agent.agent import Agent
from rlckpt.formats.graph import Global, dig, mapping, walk


def files(checkpoint, pattern):
    return sorted(name for name in checkpoint.files if fnmatchcase(name, pattern))


def state_in(checkpoint, stem):
    file = checkpoint.state_file(stem)
    return checkpoint[file] if file else None


def algorithm_state(checkpoint):
    return (
        state_in(checkpoint, "algorithm_state") or checkpoint[files(checkpoint, "checkpoint-?")[0]]
    )


def keywords(constructor):
    return mapping(dig(constructor, "ctor_args_and_kwargs", 1))


def module_keywords(checkpoint, module):
    return keywords(
        checkpoint[module.file.rpartition("module_state")[0] + "class_and_ctor_args.pkl"]
    )


def optimizers(checkpoint):
    return mapping(dig(state_in(checkpoint, "learner_group/learner/state"), "optimizer"))


def nodes_in(checkpoint):
    return walk(*(file.document.graph for file in checkpoint.parsed.values()))


def imported(checkpoint):
    return {node.path for node in nodes_in(checkpoint) if type(node) is Global}


def rename_classes(checkpoint, moved):
    """`moved` gives the new dotted name for a Global, or None."""
    list(Agent(checkpoint).rename(lambda node: Global.of(path) if (path := moved(node)) else None))
