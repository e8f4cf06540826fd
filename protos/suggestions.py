"""Finds the names that someone may have meant, for the messages of errors."""

from __future__ import annotations

import difflib
import heapq
from collections.abc import Iterable


def suggestion(name: str, names: Iterable[str], otherwise: str = "") -> str:
    """The end of a message, from its semicolon on; `otherwise` serves if no name is alike."""
    like = ", ".join(map(repr, _nearest(name, names)))
    hint = f"did you mean {like}?" if like else otherwise
    return hint and f"; {hint}"


def _nearest(name: str, names: Iterable[str]) -> list[str]:
    """Up to three like names. Shared letter pairs pick the few that are compared in full."""
    wanted = name[-100:].lower()
    pairs = {wanted[i : i + 2] for i in range(max(len(wanted) - 1, 1))}

    def overlap(other: str) -> float:
        lower = other.lower()
        inside = lower.endswith("/" + wanted) or lower == wanted
        return inside + sum([pair in lower for pair in pairs]) / (len(pairs) + len(other))

    def likeness(other: str) -> float:
        lower = other.lower()
        ratio = difflib.SequenceMatcher(None, wanted, lower[-100:]).ratio()
        return max(ratio, 0.9 * lower.endswith("/" + wanted), 0.6 * (wanted in lower))

    scores = {other: likeness(other) for other in heapq.nlargest(50, names, key=overlap)}
    return [each for each in heapq.nlargest(3, scores, scores.__getitem__) if scores[each] >= 0.5]
