"""Type aliases of the NumPy arrays that hold one entry per row."""

import numpy as np
from numpy.typing import NDArray

type Ids = NDArray[np.int64]
"""Content hashes or row indexes."""
type Mask = NDArray[np.bool_]
type Values = NDArray[np.float64]
