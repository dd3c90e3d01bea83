"""What Tune has still to try (tune/search/basic_variant.py and search_generator.py)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rlckpt.agent.layouts.tune_storage import Place, Storage
from rlckpt.agent.search_space import Path
from rlckpt.formats.graph import Call, Global, attributes, dig, mapping
from rlckpt.formats.shapes import require_shape

Chosen = dict[Path, Any]
"""The settings that a search has chosen, by their paths."""

SEARCH = "a search of Tune's"

_COUNT = (int, float)  # Samples may be infinite.
_SPEC = {"run": object, "config": (dict, Call), "restore?": (str, None)}
_VARIANTS = {"num_samples_left": _COUNT, "points_to_evaluate": [dict]}
_SUGGESTIONS = {"finished": object, "counter": _COUNT, "total_samples": _COUNT, "experiment": Call}


@dataclass(frozen=True)
class Spec:
    """All that a trial is made from."""

    fields: dict[str, Any]

    @property
    def trainable(self) -> str:
        return str(self.fields["run"])

    def rename_trainable(self, name: str) -> None:
        self.fields["run"] = name

    @property
    def config(self) -> dict[Any, Any]:
        return mapping(self.fields["config"])

    def store_config(self, config: Any) -> None:
        self.fields["config"] = config

    @property
    def stop(self) -> dict[str, Any]:
        return mapping(self.fields.get("stop"))

    @property
    def resources(self) -> dict[str, Any]:
        return mapping(self.fields.get("resources_per_trial"))

    @property
    def starting_point(self) -> str | None:
        return self.fields.get("restore")

    @property
    def storages(self) -> list[Storage]:
        return [Storage(node) for node in [self.fields.get("storage")] if node]

    def attach(self, place: Place) -> None:
        for storage in self.storages:
            storage.attach(place)
        if "experiment_path" in self.fields:
            self.fields["experiment_path"] = str(place.location)
            self.fields["experiment_dir_name"] = place.location.name


class Search:
    """One search space, and how far Tune has got in it."""

    def __init__(self, fields: dict[str, Any], spec: Any) -> None:
        require_shape(spec, _SPEC, SEARCH)
        self._fields, self.space = fields, Spec(spec)

    @property
    def will_draw(self) -> bool:
        """Whether samples are still to be drawn from the space."""
        fields = self._fields
        if "num_samples_left" in fields:
            return bool(fields["num_samples_left"] > 0 or fields["points_to_evaluate"])
        return not fields["finished"] and fields["counter"] < fields["total_samples"]

    @property
    def drawn(self) -> list[tuple[Chosen, Spec]]:
        """Samples that were drawn and have not started, as the rest of a grid is."""
        waiting = dig(self._fields.get("variants"), "iterable") or ()
        return [(chosen, Spec(spec)) for chosen, spec in waiting]

    @property
    def specs(self) -> list[Spec]:
        return [self.space, *(spec for _, spec in self.drawn)]

    def edit_points(self, edit: Callable[[dict[Any, Any]], dict[Any, Any]]) -> None:
        """Each is a few settings that the user wants tried first."""
        points = self._fields.get("points_to_evaluate", [])
        points[:] = map(edit, points)

    def repeat(self, times: int) -> None:
        """Draw each sample this many times, in the place of a grid that is gone."""
        if "num_samples_left" in self._fields:
            self._fields["num_samples_left"] *= times

    def detach(self) -> None:
        for storage in (storage for spec in self.specs for storage in spec.storages):
            storage.detach()
        # It is argparse's, with a function by value, and the same in every experiment.
        if "parser" in self._fields:
            self._fields["parser"] = None

    def attach(self, place: Place) -> None:
        for spec in self.specs:
            spec.attach(place)
        if "parser" in self._fields:
            self._fields["parser"] = Call(
                Global("ray.tune.experiment.config_parser", "_make_parser")
            )


def variant_searches(state: Any) -> list[Search]:
    """Those of grid and random search."""
    require_shape(mapping(state), {"_iterators": [_VARIANTS]}, SEARCH)
    # Tune makes it anew from the iterators, and Python 3.14 cannot unpickle it.
    state.update({"_trial_iter": None} if "_trial_iter" in state else {})
    state["_points_to_evaluate"] = []
    iterators = map(attributes, state["_iterators"])
    return [Search(fields, fields.get("unresolved_spec")) for fields in iterators]


def suggested_search(state: Any) -> Search:
    """The one of a searcher. Of the Experiment object in it, Tune reads only the spec."""
    require_shape(mapping(state), _SUGGESTIONS, SEARCH)
    experiment = attributes(mapping(state).get("experiment"))
    for key in experiment.keys() - {"spec", "_run_identifier"}:
        del experiment[key]
    return Search(state, experiment.get("spec"))
