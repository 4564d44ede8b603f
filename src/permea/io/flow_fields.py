"""The maps of a flow study, for ParaView."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from permea.grids.arrays import from_arrays
from permea.io.vtu import write_vtu
from permea.kernels.flow.maps import cell_data


def write_flow_fields(folder: Path, extras: Mapping[str, np.ndarray]) -> None:
    write_vtu(folder / "fields.vtu", from_arrays(extras), cell_data(extras))
