"""Build the search kernel. All else about the package is in pyproject.toml."""

import sys
import sysconfig

from setuptools import Extension, setup

kernel = Extension(
    "imbalance_plugin.neighbors._kernel",
    ["imbalance_plugin/neighbors/_kernel.c"],
    # No flag names a processor: the kernel picks its vector instructions as it runs.
    extra_compile_args=["-O3", "-ffp-contract=fast"],
    # One wheel serves Python 3.11 and later.
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
    # Without a compiler the install goes on, and NumPy does the kernel's work.
    optional=True,
)

# A free-threaded Python has no stable ABI, and MSVC lacks the vector extensions of GCC and Clang.
if sysconfig.get_config_var("Py_GIL_DISABLED") or "MSC" in sys.version:
    setup()
else:
    setup(ext_modules=[kernel], options={"bdist_wheel": {"py_limited_api": "cp311"}})
