"""Build the search kernel. All else about the package is in pyproject.toml."""

import re
import sys
import sysconfig

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildForEveryPython(build_ext):
    """Python 3.15 puts the platform in the file's name, where earlier ones would not find it."""

    def get_ext_filename(self, fullname):
        return re.sub(r"\.abi3-[^.]+\.so$", ".abi3.so", super().get_ext_filename(fullname))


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
    setup(
        ext_modules=[kernel],
        cmdclass={"build_ext": BuildForEveryPython},
        options={"bdist_wheel": {"py_limited_api": "cp311"}},
    )
