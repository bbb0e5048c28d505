"""Short names for the types of NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Labels = NDArray[Any]
Mask = NDArray[np.bool_]
Words = NDArray[np.uint64]
"""Unsigned 64-bit machine words: hashes, or values mapped to integers in the same order."""
