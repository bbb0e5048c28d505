"""Choose the kernel: the code that shortlists neighbors. Every kernel gives the same results."""

from __future__ import annotations

import functools
import os

from imbalance_plugin.errors import ImbalanceError, listed
from imbalance_plugin.options import one_of

_VARIABLE = "IMBALANCE_KERNEL"
# Without wide vectors, compiled code is slower than NumPy on all but narrow tables.
_KERNELS = ("avx512", "avx2", "numpy", "portable")


@functools.cache
def available_kernels() -> tuple[str, ...]:
    """Return the kernels that can run here, fastest first."""
    try:
        from imbalance_plugin.neighbors import _kernel
    except ImportError:  # It was installed without a compiler.
        return ("numpy",)
    return tuple(name for name in _KERNELS if name == "numpy" or _kernel.can_run(name))


def current_kernel() -> str:
    """Return the kernel that ``IMBALANCE_KERNEL`` names, or else the fastest."""
    available = available_kernels()
    name = os.environ.get(_VARIABLE, "").strip().lower() or available[0]
    if name in available:
        return name
    one_of(_VARIABLE, name, _KERNELS)
    if "portable" in available:
        cause = f"this processor cannot run it. Choose from {listed(available)}"
    else:
        cause = "the compiled kernel was not built. Install the package again with GCC or Clang"
    raise ImbalanceError(f"{_VARIABLE} is {name!r}, but {cause}, or unset the variable.")
