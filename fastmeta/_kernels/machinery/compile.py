"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite.binding import Linkage
from numba.core.compiler import Compiler
from numba.extending import register_jitable

from fastmeta._kernels.machinery.cache import enable_caching
from fastmeta._kernels.machinery.notice import announce_long_compiles

# "contract" allows fused multiply-adds. Full fast-math would hide NaN from the checks.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}}

if numba.config.DISABLE_JIT:
    raise ImportError(
        "fastmeta's kernels use vector instructions, and cannot run with NUMBA_DISABLE_JIT=1. "
        "Unset it. To debug an @njit simulator as plain Python, pass simulate.py_func to the Model."
    )

announce_long_compiles()


class _WithOwnCallees(Compiler):
    """Make a kernel run its own copies of its callees, so that it rounds alike in every process.

    Numba optimises each callee again inside the kernel, where other multiply-adds may be fused. It
    leaves that copy a weak symbol. So a first run would call the original, and later runs the copy.
    """

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        library = self.state.targetctx.codegen().create_library(function.__qualname__)
        library.enable_object_caching()
        optimise = library._optimize_final_module

        def optimise_and_hide() -> None:
            optimise()
            for callee in library._final_module.functions:
                if callee.linkage == Linkage.linkonce_odr:
                    callee.linkage = Linkage.internal

        library._optimize_final_module, self.state.library = optimise_and_hide, library
        return super().compile_extra(function)


class _LeftToItsCallers(Compiler):
    """Keep a helper as unoptimised IR, which only the kernels that call it turn into machine code.

    Numba would optimise and assemble it by itself as well, and again inside each helper above it.
    """

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        library = self.state.targetctx.codegen().create_library(function.__qualname__)
        optimise = library._optimize_final_module

        def copy_and_empty() -> None:
            library._finalized = True
            library._get_module_for_linking()  # It keeps the copy that callers link.
            for own in library._final_module.functions:
                if not own.is_declaration:
                    own.linkage = Linkage.internal
            optimise()  # Nothing calls them here, so this only deletes them.

        library._optimize_final_module, self.state.library = copy_and_empty, library
        return super().compile_extra(function)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a serial kernel that releases the GIL."""
    options |= {"nogil": True, "no_cfunc_wrapper": True, "pipeline_class": _WithOwnCallees}
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    enable_caching(dispatcher)
    return dispatcher


def address_of(dispatcher: Any, signature: tuple[Any, ...]) -> int:
    """Compile a function for these types of arguments, and return where its code is."""
    if signature not in dispatcher.overloads:
        dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, and that allocates nothing.

    It needs no wrapper for Python and no counting of references, which halves its compile time.
    """
    return register_jitable(_nrt=False, pipeline_class=_LeftToItsCallers, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into the kernels that call it. Python runs it uncompiled."""
    return register_jitable(forceinline=True, pipeline_class=_LeftToItsCallers, **_OPTIONS)(
        function
    )


@inline
def square(value: Any) -> Any:
    """Stand in for ``**``, whose code Numba shares with the flags of whoever compiled it first."""
    return value * value
