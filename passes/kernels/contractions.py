"""The part of `lower_loops` that writes a contraction as loops around a register tile.

Threads share the outer loop, over tasks. Within a task, the runs of K go by, and within each the
tiles of the task's rows. The sums of several runs are added up in float64.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ...compiler.analysis import costs, layout
from ...compiler.builders.loops import part, reindex
from ...compiler.dialects import loop, prim
from ...compiler.ir import Block, Dim, Shape, Value, dims
from ...compiler.targets.microkernels import MICROKERNELS
from ...protos.dtypes import DType
from .blocking import Product, cut_into_blocks
from .kernel_builder import KernelBuilder, store_all


@store_all.register
def _contract(op: prim.PackedContract, k: KernelBuilder) -> None:
    k.loc = op.loc
    _Contraction(op, k).build()


class _Contraction:
    def __init__(self, op: prim.PackedContract, k: KernelBuilder) -> None:
        self._op, self._k, self._tuning = op, k, k.target.tuning
        (a, b), batch, depth = op.operands, op.batch, op.depth
        self._kernel = MICROKERNELS.get(op.kernel)
        self._block = self._kernel.block if self._kernel else None
        self._lead, self._row_axes = a.shape[:batch], a.shape[batch:-depth]
        (a_buffer, self._a_offset), (b_buffer, self._b_offset) = map(
            layout.offset_in_source, (a, b)
        )
        a_steps = steps(self._a_offset, range(len(a.shape) - depth, len(a.shape)))
        b_steps = steps(self._b_offset, range(batch + 1, batch + 1 + depth))
        batch_step, row_step = (
            _typical_step(self._a_offset, a.shape, axes)
            for axes in (range(batch), range(batch, len(a.shape) - depth))
        )
        self._product = Product(
            k.buffer(a_buffer),
            k.buffer(b_buffer),
            dims.product(self._lead),
            dims.product(self._row_axes),
            op.columns,
            *_collapsed(a.shape[-depth:], a_steps, b_steps),
            batch_step,
            row_step,
            op.height,
            op.width or dims.static(b.shape[-1:])[0],
            self._block[2] if self._block else 1,
        )
        self._blocking = cut_into_blocks(self._product, k.target)
        self._lanes = k.target.lanes(op.result.dtype)
        # These two stand for any row and column, until a tile's place is put in for them.
        self._row, self._column = k.fresh(self._product.rows), k.fresh(op.columns)
        self._batch: list[Dim] = []
        self._panel: Dim = 0
        self._epilogue = Block()

    def build(self) -> None:
        k, product, blocking = self._k, self._product, self._blocking
        blocks = dims.ceil_div(product.rows, blocking.rows)
        panels = dims.ceil_div(product.columns, product.width)
        counts = [*self._lead, *([panels, blocks] if blocking.panels_first else [blocks, panels])]
        batch = len(self._lead)
        order = list(range(batch + 2))
        if blocking.batches_inside:
            order.insert(0, order.pop(batch))
        with k.tasks([counts[axis] for axis in order]) as (found, tasks):
            *self._batch, major, minor = (found[order.index(axis)] for axis in range(batch + 2))
            block, self._panel = (minor, major) if blocking.panels_first else (major, minor)
            self._epilogue = k.template(self._op.result.dtype, self._finish)
            self._task(block)
        self._describe(tasks)
        for op in reversed(self._epilogue):
            op.erase()

    def _finish(self, total: Value) -> None:
        rows = dims.unflatten(self._row, self._row_axes, self._k.extents)
        self._k.finish(total, [*self._batch, *rows, self._column], self._op.result.shape)

    def _describe(self, tasks: loop.For) -> None:
        product, rows = self._product, self._blocking.rows
        depth = dims.product(product.depths)
        items = depth * (self._kernel.group if self._kernel else 1)
        sizes = product.batches, product.rows, items, product.columns
        results = dims.estimate(self._op.result.type.size)
        flops = 2 * dims.estimate(items) + sum(map(costs.flops, self._epilogue))
        self._k.tiled = "contract " + "x".join(map(str, sizes)), results * flops
        loads = rows if product.height > 1 else 2 * rows  # a single row waits for its weights
        steps = loads * dims.maximum(depth, 1) + rows * sum(map(costs.instructions, self._epilogue))
        cost = product.width // self._lanes * steps
        is_small = dims.estimate(tasks.extent * cost) < 2 * self._tuning.task_cost
        if not is_small or not dims.is_static(sizes):
            costs.share(tasks, cost, self._tuning)

    def _task(self, block: Dim) -> None:
        k, product, blocking = self._k, self._product, self._blocking
        height, width = product.height, product.width
        rows = part(product.rows, blocking.rows, block, height)
        sums = (
            None
            if self._finishes_in_registers()
            else k.scratch(self._op.result.dtype, height * width + self._lanes)
        )
        in_runs = blocking.runs != product.depths
        dtype = self._op.result.dtype
        wide = DType.float64 if dtype.kind == "f" else dtype
        totals = k.scratch(wide, blocking.rows * width) if in_runs else None
        with (
            self._runs() as (starts, depths, later, last),
            k.repeat(dims.ceil_div(rows, height)) as number,
        ):
            values = block * blocking.rows + number * height, part(rows, height, number)
            with k.named(values) as (first, count):
                self._prefetch_results(first)
                self._tiles(number, first, count, starts, depths, sums)
                if sums and totals:
                    with k.repeat(dims.either(later, 1 - last) * count) as row:
                        self._add_to_totals(
                            sums, row * width, totals, (number * height + row) * width, later
                        )
                if sums:
                    self._finish_in_loops(sums, first, last * count)

    @contextmanager
    def _runs(self) -> Iterator[tuple[Shape, Shape, Dim, Dim]]:
        """Where a run starts, its sizes, whether others came before it, and whether it is last."""
        starts, sizes, numbers, left = [], [], [], []
        with ExitStack() as loops:
            for size, run in zip(self._product.depths, self._blocking.runs, strict=True):
                count = 1 if run == size else dims.maximum(dims.ceil_div(size, run), 1)
                numbers.append(number := loops.enter_context(self._k.repeat(count)))
                starts.append(number * run)
                is_empty = (
                    count != 1 and size % run == 0 and not dims.is_nonneg(size - 1)
                )  # it may be
                length = size if count == 1 else part(size, run, number, 4)
                sizes.append(length * dims.lt(0, size) if is_empty else length)
                left.append(count - 1 - number)
            later, last = dims.lt(0, dims.total(numbers)), dims.iszero(dims.total(left))
            with self._k.named([later, last]) as (later, last):
                yield tuple(starts), tuple(sizes), later, last

    def _finishes_in_registers(self) -> bool:
        """That saves a trip through memory, but repeats the epilogue for each accumulator."""
        product = self._product
        return (
            not self._block
            and isinstance(product.columns, int)
            and (product.columns % product.width == 0 or product.columns < product.width)
            and self._blocking.runs == product.depths
            and sum(map(costs.instructions, self._epilogue)) <= self._tuning.max_register_epilogue
            and dims.estimate(dims.product(product.depths)) <= self._tuning.max_register_depth
        )

    def _tiles(
        self, number: Dim, first: Dim, count: Dim, starts: Shape, depths: Shape, sums: Value | None
    ) -> None:
        """One of them runs: the lowest that has enough rows."""
        k, product = self._k, self._product
        heights, tuning = [product.height], self._tuning
        is_single = not isinstance(product.rows, int) and dims.estimate(product.rows, 1) == 1
        if is_single and sums and self._blocking.prefetch and product.height > tuning.thin_rows:
            heights.insert(0, tuning.thin_rows)
        for below, height in zip([0, *heights], heights, strict=False):
            fits = dims.le(count, height) if height < product.height else 1
            with k.repeat(fits * (dims.lt(below, count) if below else 1)):
                self._tile(number, first, height, count, starts, depths, sums)

    def _tile(
        self,
        number: Dim,
        first: Dim,
        height: int,
        count: Dim,
        starts: Shape,
        depths: Shape,
        sums: Value | None,
    ) -> None:
        k, product, depth = self._k, self._product, self._op.depth
        a_corner = [
            *self._batch,
            *dims.unflatten(self._row, self._row_axes, k.extents),
            *[0] * depth,
        ]
        a_start = k.at(self._a_offset, a_corner) + _dot(starts, product.a_steps)
        parts = self._op.operands[1].shape[-1] // product.width
        panel, lane = self._panel // parts, self._panel % parts * product.width
        b_start = k.at(self._b_offset, [*self._batch, panel, *[0] * depth, lane])
        b_start += _dot(starts, product.b_steps)
        columns = product.width if sums else min(*dims.static([product.columns]), product.width)
        with k.tile(
            product.a, product.b, (height, product.width), (count, columns), self._op.kernel
        ) as (
            tile,
            row,
            column,
        ):
            tile.depths, tile.a_steps, tile.b_steps = depths, product.a_steps, product.b_steps
            tile.a_start = dims.substitute(a_start, {self._row.text: first + row})
            tile.b_start = b_start
            if self._blocking.prefetch:
                self._prefetch_panel(tile, number)
            if sums:
                k.store(tile.body.args[0], sums, row * product.width + column)
            else:
                self._run_epilogue(
                    tile.body.args[0], first + row, self._panel * product.width + column
                )

    def _prefetch_panel(self, tile: loop.Tile, number: Dim) -> None:
        """Each tile of a task fetches its share of the right operand's next run."""
        product, itemsize = self._product, self._product.b.dtype.itemsize
        if tile.height < product.height:  # it is likely the only one, and waits for memory
            tile.ahead_step = product.width * itemsize
            tile.ahead = tile.b_start + self._tuning.stream_distance // itemsize
            return
        step = min(
            -(-product.width * product.height // self._blocking.rows), loop.CACHE_LINE // itemsize
        )
        tile.ahead_step = step * itemsize
        tile.ahead = (
            tile.b_start
            + tile.depths[0] * tile.b_steps[0]
            + number * step * dims.product(tile.depths)
        )

    def _prefetch_results(self, first: Dim) -> None:
        """Ask for the lines that the epilogue will touch, which another core may hold."""
        k, product, tuning = self._k, self._product, self._tuning
        if dims.estimate(self._op.result.type.size) < tuning.min_prefetched_results:
            return
        is_brief = dims.estimate(dims.product(product.depths)) < tuning.brief_depth
        defined = {name for op in self._epilogue for name in op.defines}
        with k.repeat(product.height) as row:
            place = {
                self._row.text: first + row + (product.height if is_brief else 0),
                self._column.text: self._panel * product.width,
            }
            for access in (op for op in self._epilogue if isinstance(op, loop.MemoryAccess)):
                names, buffer = dims.symbols(access.index), access.buffer
                is_plain = self._row.text in names and defined.isdisjoint(names)
                if is_plain and dims.coefficient(access.index, self._column.text) == 1:
                    start, write = (
                        dims.substitute(access.index, place),
                        isinstance(access, loop.Store),
                    )
                    k.add(loop.Prefetch(index=start, size=product.width, write=write), buffer)

    def _add_to_totals(self, sums: Value, here: Dim, totals: Value, there: Dim, later: Dim) -> None:
        """One row, whose outcome is left in both places."""
        k = self._k
        with k.repeat(self._product.width, self._lanes) as column:
            widened = k.apply("cast", k.load(sums, here + column), dtype=totals.dtype)
            total = k.apply("add", k.load(totals, there + column, dims.lt(0, later)), widened)
            k.store(total, totals, there + column)
            k.store(k.apply("cast", total, dtype=sums.dtype), sums, here + column)

    def _finish_in_loops(self, sums: Value, first: Dim, rows: Dim) -> None:
        k, width = self._k, self._product.width
        columns = part(self._product.columns, width, self._panel, self._lanes)
        skipped = width - columns if self._op.strided_panels else 0  # as the last panel moves back
        with k.repeat(rows) as row, k.repeat(columns, self._lanes) as column:
            total = k.load(sums, row * width + skipped + column)
            self._run_epilogue(total, first + row, self._panel * width + column)

    def _run_epilogue(self, total: Value, row: Dim, column: Dim) -> None:
        copy, values = Block(), {self._epilogue.args[0]: total}
        for op in self._epilogue:
            copy.append(op.clone(values))
        reindex(copy, {self._row.text: row, self._column.text: column}, {})
        for op in copy:
            self._k.block.append(op)


def _dot(position: Shape, steps: Shape) -> Dim:
    return dims.total(at * step for at, step in zip(position, steps, strict=True))


def steps(offset: Dim, axes: range) -> Shape:
    """How far `offset` moves with each step along these axes."""
    return tuple(
        dims.substitute(offset, {dims.index(axis).text: dims.index(axis) + 1}) - offset
        for axis in axes
    )


def _typical_step(offset: Dim, shape: Shape, axes: range) -> int:
    """Along the last of `axes` that is longer than 1."""
    found = [x for axis, x in zip(axes, steps(offset, axes), strict=True) if shape[axis] != 1]
    return dims.estimate(found[-1]) if found else 0


def _collapsed(depths: Shape, a_steps: Shape, b_steps: Shape) -> tuple[Shape, Shape, Shape]:
    """Join neighbouring levels of K along which both operands run on without a gap."""
    levels: list[tuple[Dim, Dim, Dim]] = []
    for size, a, b in zip(depths, a_steps, b_steps, strict=True):
        if levels and levels[-1][1:] == (a * size, b * size):
            levels[-1] = levels[-1][0] * size, a, b
        elif size != 1:
            levels.append((size, a, b))
    sizes, a_steps, b_steps = zip(*(levels or [(1, 0, 0)]), strict=True)
    return sizes, a_steps, b_steps
