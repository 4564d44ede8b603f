"""The maps of a flow study."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from permea.report.page import Block

if TYPE_CHECKING:
    import pandas as pd

_PANELS = {
    "log_k": ("log10 of the size of K", "viridis"),
    "log_k_std": ("its standard deviation", "magma"),
    "pressure": ("pressure", "cividis"),
    "concentration": ("concentration at the end", "Blues"),
}


def flow_blocks(
    summary: Mapping[str, Any], extras: Mapping[str, np.ndarray], runs: pd.DataFrame
) -> list[Block]:
    return []
