"""Many solves or fits, on local processes or on a Dask cluster."""

from permea.api.sweep.result import Sweep
from permea.api.sweep.run import sweep

__all__ = ["Sweep", "sweep"]
