"""One combination of feeds and fetches, and the executables compiled for it so far."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from ...compiler.frontend.graphdef.node_table import TensorName
from ...compiler.ir.dims import Reliance
from ...compiler.native import abi
from ...compiler.native.interface import Fault, Timing
from ...compiler.native.python.entry import Dispatcher
from ...compiler.targets import Precision
from ...passes.specialisation import NeedsFeeds, Specialisation
from ...protos.dtypes import Array, DType
from ...protos.errors import InternalError, InvalidArgumentError, UnimplementedError
from ..graph.store import GraphStore
from . import cache, native, worker
from .cache import CacheEntry
from .compilation import Request, compile_entry, fingerprint, lender
from .executable import Executable
from .feeds import Feed
from .hot_shapes import HotShapes
from .lifetime import Lifetime
from .progress import Progress
from .specialiser import Specialiser, describe
from .variables import VariableStore

MAX_EXECUTABLES = 32  # of one function; the oldest makes room
# Code that rests on guesses and is no larger than this gets its fallback at once.
MAX_EAGER_CODE_BYTES = 16 << 10
_MAX_ATTEMPTS = 100  # other threads may change a variable's shape between compiling and running

Wanted: TypeAlias = TensorName | str  # a tensor to fetch, or the name of a node to run


class _Version(NamedTuple):
    executable: Executable
    description: str
    variables: dict[str, str]  # their shapes, as the compilation saw them
    denied: frozenset[str]
    is_hot: bool  # whether it only speeds up a shape that other versions take too


def _take_refutations(versions: Sequence[_Version]) -> dict[frozenset[str], Fault]:
    """What this thread's runs have found wrong, by what their code had denied already."""
    found = ((x.denied, vars(x.executable.refuted).pop("fault", None)) for x in versions)
    return {denied: fault for denied, fault in found if fault}


class JitFunction:
    """`call(*feeds)` gives a list with a value for each fetch and None for each target."""

    def __init__(
        self,
        graph: GraphStore,
        feeds: Sequence[Feed],
        wanted: Sequence[Wanted],
        lifetime: Lifetime,
        store: VariableStore,
        precision: Precision,
        timed: bool = False,
    ) -> None:
        self._graph, self._feeds, self._lifetime, self._store = graph, feeds, lifetime, store
        self.wanted = wanted
        self.request = Request(
            tuple(feed.name for feed in feeds),
            tuple(feed.dtype for feed in feeds),
            tuple(each for each in wanted if isinstance(each, TensorName)),
            tuple(each for each in wanted if isinstance(each, str)),
            precision,
            timed,
        )
        self._specialiser = Specialiser(store, [feed.shape for feed in feeds])
        self._versions: list[_Version] = []
        self._needs_hints = False
        self._hot_shapes = HotShapes(weakref.WeakMethod(self._specialise))
        self._plans: list[tuple[Any, ...]] = [()]
        self._link([])
        self._dtypes = (ctypes.c_void_p * len(feeds))(
            *(id(feed.dtype.exposed.numpy) for feed in feeds)
        )
        self._dispatcher = Dispatcher(
            settings=ctypes.addressof(lifetime.settings),
            count=len(feeds),
            dtypes=ctypes.addressof(self._dtypes),
            text_dtype=id(DType.string.numpy),
            scratch=(abi.MAX_RANK + 1) * max(len(feeds), len(wanted)),
        )
        self.call = self.with_timeout(lifetime.settings.timeout)

    def with_timeout(self, nanoseconds: int) -> Callable[..., Any]:
        """Like `call`, which has the session's timeout."""
        entry = partial(native.support().entry, self._dispatcher, self._plans, nanoseconds)
        return entry(partial(self._convert_and_compile, entry(lambda *feeds: None)))

    def _convert_and_compile(self, attempt: Callable[..., Any], *values: Any) -> Any:
        """Where a call comes that no executable takes as it is."""
        self._lifetime.check_open()
        if len(values) != len(self._feeds):
            names = ", ".join(str(feed.name) for feed in self._feeds)
            raise InvalidArgumentError(f"expected values for [{names}], but got {len(values)}")
        arrays = [feed.convert(value) for feed, value in zip(self._feeds, values, strict=True)]
        tried = self._versions
        _take_refutations(tried)  # those of earlier calls
        if (results := attempt(*arrays)) is not None:
            return results
        with self._lifetime.operation():
            for _ in range(_MAX_ATTEMPTS):
                with native.compiler_lock:
                    self._lifetime.check_open()
                    if self._versions is tried:
                        loaded = self._load(arrays, _take_refutations(tried))
                        self._lifetime.check_open()  # a signal handler may have closed it
                        self._link([*self._versions, *loaded][-MAX_EXECUTABLES:])
                    tried = self._versions
                if (results := attempt(*arrays)) is not None:
                    return results
        raise InternalError("the compiled code does not accept the feeds that it was made for")

    def _load(
        self, arrays: Sequence[Array], refuted: Mapping[frozenset[str], Fault]
    ) -> list[_Version]:
        denied: frozenset[str] = frozenset()
        visited = set()
        while denied in refuted:
            visited.add(denied)
            fault = refuted[denied]
            if (denied := denied ^ {fault.supposes}) in visited:  # as in a loop, both are wrong
                raise UnimplementedError(fault.prefix + fault.message, fault.node)
        while True:
            try:
                return self._load_next(arrays, denied)
            except NeedsFeeds as need:
                self._specialiser.meet(need)

    def _load_next(self, arrays: Sequence[Array], denied: frozenset[str]) -> list[_Version]:
        """The most widely useful code that has not refused `arrays` yet."""
        specialiser = self._specialiser
        if self.request.timed:  # the counts of a profile are for exact sizes
            return [self._version(replace(specialiser.exact(arrays), denied=denied))]
        guessed, general, hinted = (
            replace(specialiser.generic(arrays, each), denied=denied) for each in Reliance
        )
        given = next((each for each in (guessed, general) if not self._has(each)), hinted)
        if self._needs_hints or given is hinted or not given.hints:
            return [self._version(hinted)]
        try:
            versions = [self._version(given)]
        except (InvalidArgumentError, UnimplementedError):  # sizes may decide on a rank, say
            versions, self._needs_hints = [self._version(hinted)], True
            return versions
        first = versions[0].executable
        if given is guessed and first.is_guarded and first.code_bytes <= MAX_EAGER_CODE_BYTES:
            with suppress(InvalidArgumentError, UnimplementedError, NeedsFeeds):
                versions.append(self._version(general))
        return versions

    def _has(self, given: Specialisation) -> bool:
        description, is_current = describe(given), self._specialiser.is_current
        return any(x.description == description and is_current(x.variables) for x in self._versions)

    def _version(self, given: Specialisation) -> _Version:
        def compile_here() -> CacheEntry:
            with Progress() as progress:
                return compile_entry(self._graph, self.request, given, [progress])

        made = self._install(given, self._fetch(given, compile_here), is_hot=False)
        if given.hints and not given.denied:
            self._hot_shapes.watch(made.executable)
        return made

    def _fetch(self, given: Specialisation, make: Callable[[], CacheEntry]) -> CacheEntry:
        name, specialiser = f"{self.request} {describe(given)}".encode(), self._specialiser
        return cache.fetch(
            lambda: chain([name], fingerprint(self._graph, self.request)),
            make,
            lambda entry: specialiser.is_current(entry.facts["variables"]),
            lambda: [repr(specialiser.all_stored()).encode()],
        )

    def _install(self, given: Specialisation, entry: CacheEntry, is_hot: bool) -> _Version:
        is_target = [isinstance(x, str) for x in self.wanted]
        executable = Executable(entry, lender(self._graph), is_target, self._store)
        return _Version(executable, describe(given), entry.facts["variables"], given.denied, is_hot)

    def _specialise(self, arrays: Sequence[Array]) -> Callable[[], None]:
        """A job for another thread, which adds code for exactly the shapes of `arrays`."""
        given, stored = self._specialiser.exact(arrays), self._specialiser.all_stored()

        def compile_elsewhere() -> CacheEntry:
            for version in self._versions:
                version.executable.offer_borrowed()
            job = replace(given, stored=stored.get)
            return worker.compile_entry(self._graph, self.request, job, self._lifetime)

        def add() -> None:
            entry = self._fetch(given, compile_elsewhere)
            with self._lifetime.operation(), native.compiler_lock:
                if len(self._versions) < MAX_EXECUTABLES:
                    self._link([*self._versions, self._install(given, entry, is_hot=True)])

        return add

    def _link(self, versions: list[_Version]) -> None:
        """A run in another thread keeps the plans that it started with."""
        executables = [each.executable for each in sorted(versions, key=lambda x: not x.is_hot)]
        addresses = [ctypes.addressof(each.plan) for each in executables]
        self._plans[0] = (bytes((ctypes.c_void_p * (len(addresses) + 1))(*addresses)), *executables)
        self._versions = versions

    def take_timings(self) -> list[Timing]:
        """Of the runs since this was last called, if the function is `timed`."""
        return [timing for each in self._versions for timing in each.executable.take_timings()]

    def release(self) -> None:
        """Free the executables, once the session is closed."""
        self._link([])
