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
"""Hashes, and values mapped to 64 bits that sort as they do."""
