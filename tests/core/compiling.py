"""Compiling is most of these tests' time, and LLVM's optimisations are half of that."""

import jax

_OPTIONS = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
if jax.__version_info__ < (0, 11):
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False


def jit_unoptimized(function):
    return jax.jit(function, compiler_options=_OPTIONS)
