"""Names for the arrays that pass between the parts."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]
"""One RGB image, [H,W,3]."""

Tiles: TypeAlias = NDArray[np.uint8]
"""RGB images of one size, [N,H,W,3]."""

Floats: TypeAlias = NDArray[np.float32]

Outputs: TypeAlias = dict[str, Floats]
"""Each graph's output, [N,width], by the graph's name."""
