"""The decorators that make a function a numba kernel."""

from collections.abc import Callable
from typing import Any, cast

import numba

from kakari.runtime.jit.cache import KernelCache


def _compile_cached[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Return a lazily compiled dispatcher for `function` that uses Kakari's on-disk cache."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    if not numba.config.DISABLE_JIT:
        dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as a kernel that cannot allocate, so that slices need no reference counting."""
    return _compile_cached(function, _nrt=False)


def float_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as a `kernel` whose floating-point sums may be reordered for vectorization."""
    return _compile_cached(function, _nrt=False, fastmath={"reassoc", "contract", "nsz", "arcp"})


def allocating_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as a kernel that can allocate and return arrays."""
    return _compile_cached(function)


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for inlining into kernels. It cannot allocate, and Python cannot call it."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))
