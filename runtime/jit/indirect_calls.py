"""Calls from one kernel to another through a function pointer.

numba links a copy of a callee into every direct or indirect caller and optimizes each copy. For the
interpreter, that would double the compile time of the first run.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba import types

from kakari.runtime.jit.intrinsics import make_intrinsic


def get_kernel_address(kernel: Any, *arguments: Any) -> int:
    """Compile `kernel`, which must return nothing, for the types of `arguments` and return its address."""
    signature = tuple(map(numba.typeof, arguments))
    kernel.compile(signature)
    compiled = kernel.overloads[signature]
    address: int = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return address


def _define_call_indirect(_: Any, address: Any, arguments: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        argument_types = list(arguments)
        function_type = context.call_conv.get_function_type(types.none, argument_types)
        values = [builder.extract_value(args[1], index) for index in range(len(argument_types))]
        function = builder.inttoptr(args[0], function_type.as_pointer())
        context.call_conv.call_function(builder, function, types.none, argument_types, values)

    return types.void(types.int64, arguments), emit


# call_indirect(address, arguments); the types must be exactly those passed to get_kernel_address.
call_indirect: Callable[[int, tuple[Any, ...]], None] = make_intrinsic(_define_call_indirect)
