"""MATLAB files, in which Stanford Cars and MPII keep their annotations."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from fbjax.system.errors import DataError


def read_mat(path: Path, *names: str) -> list[Any]:
    """These variables, with structures as dictionaries."""
    try:
        content = scipy.io.loadmat(path, simplify_cells=True)
    except Exception as error:  # SciPy raises many types for a damaged file.
        raise DataError(f"{path} is missing, damaged or not a MATLAB file.") from error
    if missing := [name for name in names if name not in content]:
        raise DataError(f"{path} lacks the variable {missing[0]}.")
    return [content[name] for name in names]


def as_list(value: Any) -> list[Any]:
    """MATLAB does not tell one item from a list of one."""
    return [value] if isinstance(value, dict | str) else list(np.ravel(np.array(value, object)))
