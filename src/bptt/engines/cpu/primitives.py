"""The vector loops that kernels are built from. Each takes views whose rows are contiguous."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from bptt.engines.cpu.functions import exp
from bptt.engines.cpu.target import LINE_BYTES, TILE_ROWS, TILE_VECTORS, VECTOR_BYTES
from bptt.engines.cpu.vectors import INT, INT32, Vector, Vectors, call

SUMS_IN_FLIGHT = 16  # Twice what two multiply-add units, four cycles deep, can hold.


class View(NamedTuple):
    """An array, as the code being emitted sees it."""

    data: Any
    shape: list[Any]
    strides: list[Any]


def primitive(emit: Callable[..., Any]) -> Any:
    """Make `emit(vectors, *views)` callable in a kernel. The first array sets the float type."""
    returns = emit.__annotations__["return"] is Vector

    def typing(context: Any, *given: Any) -> Any:
        real = given[0].dtype

        def lower(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
            values = cgutils.unpack_tuple(b, arguments[0])
            for i, kind in enumerate(given):
                if isinstance(kind, types.Array):
                    array = context.make_array(kind)(context, b, values[i])
                    sizes = (cgutils.unpack_tuple(b, part) for part in (array.shape, array.strides))
                    values[i] = View(array.data, *sizes)
            result = emit(Vectors(b, real.bitwidth // 8), *values)
            return result.lane_zero() if returns else context.get_dummy_value()

        return (real if returns else types.void)(types.StarArgTuple.from_types(given)), lower

    typing.__name__ = emit.__name__
    return intrinsic(typing)


class Total:
    """A vector that is carried round a loop."""

    def __init__(self, start: Vector) -> None:
        self.vectors = start.vectors
        self.cell = cgutils.alloca_once_value(self.vectors.builder, start.value)

    def get(self) -> Vector:
        return Vector(self.vectors, self.vectors.builder.load(self.cell))

    def set(self, vector: Vector) -> None:
        self.vectors.builder.store(vector.value, self.cell)


def _each(v: Vectors, target: View, new: Callable[..., Vector], *rows: View) -> None:
    def body(offset: Any, mask: Any) -> None:
        loaded = [v.load(v.offset(row.data, offset), mask) for row in rows]
        v.store(new(*loaded), v.offset(target.data, offset), mask)

    v.across(INT(0), target.shape[0], body)


@primitive
def clear(v: Vectors, target: View) -> None:
    _each(v, target, lambda: v(0.0))


@primitive
def copy(v: Vectors, target: View, source: View) -> None:
    """Fill `target` from the start of `source`."""
    _each(v, target, v, source)


@primitive
def add(v: Vectors, target: View, source: View) -> None:
    _each(v, target, operator.add, target, source)


def _fold(v: Vectors, row: View, start: float, term: Callable, combine: Callable) -> Vector:
    total = Total(v(start))

    def body(offset: Any, mask: Any) -> None:
        place = v.offset(row.data, offset)
        value = term(v.load(place, mask), place, mask)
        total.set(combine(total.get(), value if mask is None else v.where(mask, value, start)))

    v.across(INT(0), row.shape[0], body)
    return total.get().reduce(combine)


@primitive
def sum_squares(v: Vectors, row: View) -> Vector:
    return _fold(v, row, 0.0, lambda x, *_: x * x, operator.add)


@primitive
def softmax(v: Vectors, row: View, scale: Any) -> Vector:
    """Overwrite `row` with `scale * softmax(row)`, and return its log-sum-exp."""
    top = _fold(v, row, -float("inf"), lambda x, *_: x, Vector.at_least)

    def raise_in_place(x: Vector, place: Any, mask: Any) -> Vector:
        power = exp(x - top)
        v.store(power, place, mask)
        return power

    total = _fold(v, row, 0.0, raise_in_place, operator.add)
    factor = Vector(v, v.spread(scale)) / total
    _each(v, row, lambda power: power * factor, row)
    log = call(v.builder, f"llvm.log.f{8 * v.itemsize}", v.scalar, total.lane_zero())
    return top + Vector(v, v.spread(log))


@primitive
def transpose_square(v: Vectors, target: View, source: View) -> None:
    """Transpose a block of one vector's width each way, by repeatedly interleaving its rows."""
    rows = [v.load(v.offset(source.data, source.strides[0], i)) for i in range(v.lanes)]
    half = v.lanes // 2
    weaves = [[s + i // 2 + i % 2 * v.lanes for i in range(v.lanes)] for s in (0, half)]
    for _ in range(v.lanes.bit_length() - 1):
        rows = [rows[i].shuffle(rows[i + half], weave) for i in range(half) for weave in weaves]
    for i, row in enumerate(rows):
        v.store(row, v.offset(target.data, target.strides[0], i))


@primitive
def tile(v: Vectors, c: View, a: View, w: View, bias: View, accumulate: Any) -> None:
    """c = a @ w + (c if accumulate else bias), for a block of c that fits in the registers.

    `a` may have any strides. The rows of `w` and `bias` are padded to whole vectors.
    """
    b = v.builder
    rows, columns = c.shape
    start = b.select(accumulate, c.data, bias.data), b.select(accumulate, c.strides[0], INT(0))
    vectors = b.udiv(b.add(columns, INT(v.lanes - 1)), INT(v.lanes))
    done = b.append_basic_block()
    switch = b.switch(b.add(b.mul(rows, INT(TILE_VECTORS)), vectors), done)
    for down in range(1, TILE_ROWS + 1):
        for across in range(1, TILE_VECTORS + 1):
            b.position_at_end(b.append_basic_block())
            switch.add_case(down * TILE_VECTORS + across, b.block)
            _tile_of_size(v, down, across, c, a, w, start)
            b.branch(done)
    b.position_at_end(done)


def _tile_of_size(
    v: Vectors, down: int, across: int, c: View, a: View, w: View, start: Any
) -> None:
    b, depth = v.builder, a.shape[1]
    cells = [(i, j) for i in range(down) for j in range(across)]

    def place(data: Any, stride: Any, i: Any, j: int) -> Any:
        return v.offset(v.offset(data, stride, i), VECTOR_BYTES, j)

    def multiply(sums: dict[tuple[int, int], Total], k: Any) -> None:
        weights = [v.load(place(w.data, w.strides[0], k, j)) for j in range(across)]
        for i in range(down):
            factor = v.broadcast(v.offset(v.offset(a.data, a.strides[0], i), a.strides[1], k))
            for j in range(across):
                sums[i, j].set(factor * weights[j] + sums[i, j].get())

    for i, j in cells:  # c is wanted only at the end, and by then it has arrived.
        if j * VECTOR_BYTES % LINE_BYTES == 0:
            ahead = place(c.data, c.strides[0], i, j)
            call(b, "llvm.prefetch.p0", ir.VoidType(), ahead, INT32(1), INT32(3), INT32(1))
    # A small tile would wait on its own sums, so it keeps several sets, a stretch of k each.
    # Taller ones all sum in one order, so that a row's bits do not depend on its place in a batch.
    count = min(4, SUMS_IN_FLIGHT // len(cells)) if down < 3 else 2 if across == 1 else 1
    sets = [{cell: Total(v(0.0)) for cell in cells} for _ in range(count)]
    each = b.udiv(depth, INT(count))
    whole = b.mul(each, INT(count))
    with cgutils.for_range(b, each) as loop:
        for i, sums in enumerate(sets):
            multiply(sums, b.add(loop.index, b.mul(each, INT(i))))
    if count > 1:
        with cgutils.for_range_slice(b, whole, depth, INT(1)) as (k, _):
            multiply(sets[0], k)

    def finish(j: int, mask: Any) -> None:
        for i in range(down):
            total = sum(
                (sums[i, j].get() for sums in sets), v.load(place(start[0], start[1], i, j), mask)
            )
            v.store(total, place(c.data, c.strides[0], i, j), mask)

    for j in range(across - 1):
        finish(j, None)
    last = b.sub(c.shape[1], INT((across - 1) * v.lanes))
    with b.if_else(b.icmp_signed("==", last, INT(v.lanes))) as (whole_vector, part_vector):
        with whole_vector:
            finish(across - 1, None)
        with part_vector:
            finish(across - 1, v.first(last))


@intrinsic
def as_panels(typing: Any, matrix: Any, panel_width: Any) -> Any:
    """View a matrix with padded rows as (panel, row, column), the form that products take."""
    panels = types.Array(matrix.dtype, 3, "A")

    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        source = context.make_array(matrix)(context, b, arguments[0])
        rows, columns = cgutils.unpack_tuple(b, source.shape)
        width = arguments[1]
        shape = [b.udiv(b.add(columns, b.sub(width, INT(1))), width), rows, width]
        strides = [b.mul(width, source.itemsize), *cgutils.unpack_tuple(b, source.strides)]
        view = context.make_array(panels)(context, b)
        populate_array(view, source.data, shape, strides, source.itemsize, meminfo=None)
        return view._getvalue()

    return panels(matrix, types.int64), emit
