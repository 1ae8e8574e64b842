"""Spreading a kernel over Numba's threads, with one ``prange`` loop that serves every kernel.

Numba copies a callee into its caller and optimises it again, and three times over for a ``prange``.
So the loop calls each kernel by its address, and the kernel itself is compiled once.
"""

import functools
import multiprocessing
import os
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from fastmeta._kernels.machinery.compile import address_of, inline, kernel

Span = tuple[int, int]  # The first item of a block, and the item after its last.

# Multiply-adds, roughly, under which waking a second thread costs more than it saves.
_WORK_PER_BLOCK = 2_000_000
_MAX_BLOCKS = 256
_IMPORTING_PROCESS = os.getpid()
_SPAN = types.UniTuple(types.int64, 2)
_WORD = ir.IntType(64)
_BLOCK_FUNCTION = ir.FunctionType(ir.VoidType(), [_WORD] * 3)  # Of the job's address, and a span.

# Numba's workqueue aborts the process when two threads enter it. Whoever may enter holds this.
POOL_LOCK = threading.RLock()


def count_blocks(n_items: int, work_per_item: int) -> int:
    """Choose a number of blocks from the problem's size alone, never from the thread count."""
    if n_items * work_per_item < 2 * _WORK_PER_BLOCK:
        return 1
    wanted = min(n_items, n_items * work_per_item // _WORK_PER_BLOCK, _MAX_BLOCKS)
    return 1 << (int(wanted).bit_length() - 1)  # A power of two divides evenly over cores.


@inline
def block_range(block: int, n_blocks: int, n_items: int) -> Span:
    """Cut items into blocks of nearly one size."""
    index = numba.int64(block)  # prange counts without a sign, and mixing the two gives floats.
    return index * n_items // n_blocks, (index + 1) * n_items // n_blocks


def parallel_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a kernel whose first argument is a `Span`. Call it with n_blocks and n_items instead.

    Its results must not depend on where the spans are cut. GNU OpenMP kills a forked child, and the
    workqueue aborts when two threads enter it. So off the main thread and in child processes, the
    kernel gets one span of all the items.
    """
    serial = kernel(function)
    addresses: dict[Any, tuple[int, int]] = {}

    @functools.wraps(function)
    def run(n_blocks: int, n_items: int, *arguments: Any) -> None:
        if not (n_blocks > 1 and _has_threads() and POOL_LOCK.acquire(blocking=False)):
            serial((0, n_items), *arguments)
            return
        try:
            if (key := tuple(map(_kind_of, arguments))) not in addresses:
                addresses[key] = address_of(_loop, (types.int64,) * 4), address_for(run, *arguments)
            if _launch(*addresses[key], n_blocks, n_items, *arguments):
                raise MemoryError(f"{function.__name__} failed on a thread.")
        finally:
            POOL_LOCK.release()

    vars(run)["serial"] = serial
    return run


def address_for(parallel: Callable[..., None], *examples: Any) -> int:
    """Compile a `parallel_kernel` for arguments like these, which follow its span."""
    return address_of(vars(parallel)["serial"], (_SPAN, *map(numba.typeof, examples)))


@intrinsic
def run_at(_typing: Any, address: Any, n_items: Any, arguments: Any) -> Any:
    """From one kernel, run another on its first items, with no second copy of its code.

    Nothing checks that the tuple of arguments is like the examples given to `address_for`.
    """

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        span = cgutils.pack_array(builder, [_WORD(0), values[1]])
        passed = [span, *cgutils.unpack_tuple(builder, values[2], len(arguments))]
        status = _call(context, builder, values[0], [_SPAN, *arguments], passed)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)

    return types.void(address, types.int64, arguments), generate


def _has_threads() -> bool:
    return (
        threading.current_thread() is threading.main_thread()
        and os.getpid() == _IMPORTING_PROCESS
        and multiprocessing.parent_process() is None
        and numba.get_num_threads() > 1
    )


def _kind_of(value: Any) -> Any:
    """Tell apart all that `numba.typeof` does, in a twentieth of its time."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    return tuple(map(_kind_of, value)) if isinstance(value, tuple) else type(value)


def _call(context: Any, builder: Any, address: Any, kinds: Any, values: Any) -> Any:
    """Call compiled code that returns nothing, and give its status."""
    convention = context.call_conv
    kind = convention.get_function_type(types.none, kinds)
    callee = builder.inttoptr(address, kind.as_pointer())
    return convention.call_function(builder, callee, types.none, kinds, values)[0]


@intrinsic
def _run_block(_typing: Any, block_function: Any, job: Any, span: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        callee = builder.inttoptr(values[0], _BLOCK_FUNCTION.as_pointer())
        builder.call(callee, [values[1], *cgutils.unpack_tuple(builder, values[2])])

    return types.void(block_function, job, span), generate


@functools.partial(kernel, parallel=True)
def _loop(block_function: int, job: int, n_blocks: int, n_items: int) -> None:
    for block in prange(n_blocks):
        _run_block(block_function, job, block_range(block, n_blocks, n_items))


@intrinsic
def _run_job(_typing: Any, loop: Any, own: Any, n_blocks: Any, n_items: Any, arguments: Any) -> Any:
    """Put a job on the stack: the kernel's address, its arguments and a mark of failure."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        job = cgutils.make_anonymous_struct(builder, [values[1], values[4], _WORD(0)])
        place = cgutils.alloca_once_value(builder, job)
        name = f"{builder.function.name}.block"
        function = ir.Function(builder.module, _BLOCK_FUNCTION, name)
        function.linkage = "internal"
        inner = ir.IRBuilder(function.append_basic_block())
        shared = inner.inttoptr(function.args[0], place.type)
        address, given, failed = (cgutils.gep_inbounds(inner, shared, 0, i) for i in range(3))
        span = cgutils.pack_array(inner, function.args[1:])
        passed = [span, *cgutils.unpack_tuple(inner, inner.load(given), len(arguments))]
        status = _call(context, inner, inner.load(address), [_SPAN, *arguments], passed)
        with inner.if_then(status.is_error):
            inner.store(_WORD(1), failed)
        inner.ret_void()
        words = [builder.ptrtoint(function, _WORD), builder.ptrtoint(place, _WORD), *values[2:4]]
        raised = _call(context, builder, values[0], [types.int64] * 4, words).is_error
        marked = builder.load(cgutils.gep_inbounds(builder, place, 0, 2))
        return builder.or_(marked, builder.zext(raised, _WORD))

    return types.int64(loop, own, n_blocks, n_items, arguments), generate


@kernel
def _launch(loop: int, own: int, n_blocks: int, n_items: int, *arguments: Any) -> int:
    return _run_job(loop, own, n_blocks, n_items, arguments)
