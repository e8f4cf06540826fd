"""Tables of Unicode's properties, as sorted ranges of code points.

Categories and cases are those of Python's version of Unicode. `scripts.json` has the Script
property of Unicode's character database, with ICU's number for each script.
"""

from __future__ import annotations

import json
import unicodedata
from collections import defaultdict
from functools import cache
from importlib.resources import files
from itertools import chain, groupby
from typing import TypeAlias

END = 0x110000
Ranges: TypeAlias = list[tuple[int, int]]  # each from a start to before a stop

_CASED_END = 0x1E944  # no later character has another case
_ASSIGNED = range(0x34000), range(0xE0000, 0xE1000)  # the rest is for private use, or unassigned


@cache
def scripts() -> dict[str, tuple[int, Ranges]]:
    """By name, ICU's number and the ranges."""
    found = json.loads(files(__package__).joinpath("scripts.json").read_bytes())
    return {
        name: (number, list(zip(edges[::2], edges[1::2], strict=True)))
        for name, (number, *edges) in found.items()
    }


@cache
def categories() -> dict[str, Ranges]:
    """Lu and its like, and L and its like. Unassigned code points are in none."""
    found: dict[str, Ranges] = defaultdict(list)
    for codes in _ASSIGNED:
        start = codes.start
        for name, run in groupby(map(unicodedata.category, map(chr, codes))):
            stop = start + sum(1 for _ in run)
            for each in (name, name[0]) if name != "Cn" else ():
                found[each].append((start, stop))
            start = stop
    for name in "Co", "C":
        found[name] += [(0xF0000, 0xFFFFE), (0x100000, 0x10FFFE)]
    return dict(found)


@cache
def case_changes(upper: bool) -> dict[int, str]:
    change = str.upper if upper else str.lower
    return {ord(x): change(x) for x in map(chr, range(_CASED_END)) if change(x) != x}


@cache
def case_orbits() -> list[list[int]]:
    """The sets of characters that differ in case alone."""
    found = defaultdict(list)
    for code in sorted({*case_changes(True), *case_changes(False), ord("ß")}):
        folded = next(
            x for x in (chr(code).casefold(), chr(code).lower(), chr(code)) if len(x) == 1
        )
        found[folded].append(code)
    return [codes for codes in found.values() if len(codes) > 1]


@cache
def sigma_contexts() -> tuple[list[int], list[int]]:
    """Where each range starts, and whether it is cased (1), ignored by case (2) or neither (0)."""

    def kind(code: int) -> int:
        if f"{chr(code)}Σ".lower()[-1] == "ς":
            return 1
        return 2 if f"a{chr(code)}Σ".lower()[-1] == "ς" else 0

    runs = [(next(run), key) for key, run in groupby(chain(range(0x20000), _ASSIGNED[1]), kind)]
    return [start for start, _ in runs], [key for _, key in runs]
