"""The levels of CPU that a library can hold code for, and how a CPU shows their features."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .cpus import TARGETS, Target


@dataclass(frozen=True)
class Level:
    """It `adds` features, as LLVM names them, to the level `base`. Its kernels are `family`'s."""

    name: str
    family: str
    base: str = ""
    adds: str = ""
    is_extension: bool = False  # whether its features are for the lower precisions alone

    @property
    def chain(self) -> list[Level]:
        """From the least level up to this one."""
        return [*LEVELS[self.base].chain, self] if self.base else [self]

    @property
    def features(self) -> list[str]:
        return [name for each in self.chain for name in each.adds.split()]

    def target(self, triple: str) -> Target:
        cpu = [each for each in self.chain if not each.is_extension][-1].name
        more = [f"+{x}" for each in self.chain if each.is_extension for x in each.adds.split()]
        family = TARGETS[self.family]
        more = [*_ALWAYS.get(self.family, ()), *more]
        cpu = cpu if family.is_x86 else family.cpu
        return replace(family, triple=triple, cpu=cpu, features=",".join(more), level=self.name)


_ALWAYS = {"neon": ["+neon"], "simd128": ["+simd128", "+bulk-memory", "+nontrapping-fptoint"]}

# Of each architecture, the slowest first.
LEVELS = {
    each.name: each
    for each in (
        Level("x86-64", "baseline"),
        Level("x86-64-v2", "baseline", "x86-64", "sse4.2 sse4.1 ssse3 sse3 popcnt cx16 sahf"),
        Level("x86-64-v3", "avx2", "x86-64-v2", "avx2 avx fma f16c bmi bmi2 lzcnt movbe"),
        Level("x86-64-v3-vnni", "avx2", "x86-64-v3", "avxvnni", True),
        Level("x86-64-v4", "avx512", "x86-64-v3", "avx512f avx512bw avx512cd avx512dq avx512vl"),
        Level("x86-64-v4-vnni", "avx512", "x86-64-v4", "avx512vnni", True),
        Level("x86-64-v4-bf16", "avx512", "x86-64-v4-vnni", "avx512bf16", True),
        Level("x86-64-v4-amx", "avx512", "x86-64-v4-bf16", "amx-tile amx-int8 amx-bf16", True),
        Level("generic", "neon"),
        Level("armv8-dotprod", "neon", "generic", "dotprod", True),
        Level("armv8-bf16", "neon", "armv8-dotprod", "bf16", True),
        Level("simd128", "simd128"),
    )
}

# The words in which a CPU shows its features. On x86-64 they come from CPUID, each by its leaf, its
# subleaf and its register. The last is XCR0, which says whose registers the system saves.
EAX, EBX, ECX, EDX = range(4)
CPUID_WORDS: dict[tuple[int, int, int], dict[str, int]] = {
    (1, 0, ECX): {"sse3": 0, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19, "sse4.2": 20}
    | {"movbe": 22, "popcnt": 23, "avx": 28, "f16c": 29},
    (7, 0, EBX): {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512cd": 28}
    | {"avx512bw": 30, "avx512vl": 31},
    (7, 0, ECX): {"avx512vnni": 11},
    (7, 0, EDX): {"amx-bf16": 22, "amx-tile": 24, "amx-int8": 25},
    (7, 1, EAX): {"avxvnni": 4, "avx512bf16": 5},
    (0x8000_0001, 0, ECX): {"sahf": 0, "lzcnt": 5},
}
HAS_XCR0 = 27  # in the first word
_SAVED_STATE = {"avx": (1, 2), "avx512f": (5, 6, 7), "amx-tile": (17, 18)}
# On AArch64 they are the system's two words of capabilities, as Linux numbers them.
CAPABILITY_WORDS = {16: {"dotprod": 20}, 26: {"bf16": 14}}
APPLE_FEATURES = {"dotprod": "hw.optional.arm.FEAT_DotProd", "bf16": "hw.optional.arm.FEAT_BF16"}
WORDS = len(CPUID_WORDS) + 1


def needed_bits(target: Target) -> list[int]:
    """Those that must be set in each of the WORDS."""
    features = LEVELS[target.level].features
    words = CPUID_WORDS.values() if target.is_x86 else CAPABILITY_WORDS.values()
    masks = [sum(1 << word[x] for x in features if x in word) for word in words]
    saved = sum(1 << bit for x in features for bit in _SAVED_STATE.get(x, ()))
    return [*masks, *[0] * (WORDS - 1 - len(masks)), saved]
