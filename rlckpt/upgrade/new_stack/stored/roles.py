"""Who acts and who trains, where the conversion has to say it in code."""

from __future__ import annotations

from typing import Any

weightless: list[str] = []
chosen: Any = None  # the user's own function


def to_shared_policy(*args: Any, **options: Any) -> str:
    return "shared_policy"


def trains_if_it_has_weights(module_id: str, batch: Any = None) -> Any:
    return module_id not in weightless and chosen(module_id, batch)
