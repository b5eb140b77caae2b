"""From a traced loop to machine code. This is the one home of llvmlite."""

import ctypes
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from tensorcli.core.dtypes import INT64, DType
from tensorcli.core.loops.code import Code, Pointer
from tensorcli.core.loops.numbers import Number

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
FEATURES = llvm.get_host_cpu_features()


@cache
def is_suited() -> bool:
    """On other processors, some instructions would become calls of a runtime library that is not there."""
    llvm.check_jit_execution()
    _machine_code("define i64 @loop() { ret i64 0 }")  # LLVM's first compilation takes twice as long as the others
    return all(map(FEATURES.get, ["avx2", "f16c"])) or llvm.get_process_triple().startswith(("aarch64", "arm64"))


def compiled(
    trace: Callable[..., Any], kinds: Sequence[tuple[DType | None, bool]], keywords: Mapping[str, Hashable]
) -> Callable[..., int]:
    """`kinds` has each argument's dtype, or None for an `int`, and whether it is an array."""
    code = Code()
    types = [INT64 if dtype is None else dtype for dtype, _ in kinds]
    arguments = [
        Pointer(code.text, f"%a{place}", dtype) if is_array else Number(code.text, f"%a{place}", dtype)
        for place, (dtype, (_, is_array)) in enumerate(zip(types, kinds, strict=True))
    ]
    result = trace(code, *arguments, **keywords)
    code.give(0 if result is None else result)
    head = ", ".join(f"ptr {it.name}" if isinstance(it, Pointer) else str(it) for it in arguments)
    source = "\n".join([f"define i64 @loop({head}) nounwind {{", *code.text.opening, *code.text.lines, "unreachable }"])
    c_types = [
        ctypes.c_void_p if isinstance(it, Pointer) else np.ctypeslib.as_ctypes_type(it.dtype) for it in arguments
    ]
    return _machine_code(source, *c_types)


@lru_cache(64)
def _machine_code(source: str, *c_types: Any) -> Callable[..., int]:
    """The vectors are spelt out, so a few passes do, where LLVM's usual ones would take three times as long."""
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(llvm.get_host_cpu_name(), FEATURES.flatten(), opt=1, jit=True)
    module = llvm.parse_assembly(source)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    function: Any = ctypes.CFUNCTYPE(ctypes.c_int64, *c_types)(engine.get_function_address("loop"))  # it frees the GIL
    function.owner = engine
    return function  # type: ignore[no-any-return]
