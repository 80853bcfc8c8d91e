"""The trials of a hyperparameter search."""

import math
from collections.abc import Mapping
from typing import Any

from shiftbench.errors import InputError

_USUAL_DRAWS = 20
_SEARCHABLE = ("backbone", "image_size", "batch_size", "steps")


def _values(name: str, given: Any) -> Any:
    """A list as it is, or the distribution that `{uniform: [LOW, HIGH]}` names."""
    from scipy import stats

    if name.replace("-", "_") not in _SEARCHABLE and not name.startswith("method."):
        # Trials must see the same data and be judged by the same rule, or no score compares them.
        raise InputError(f"--search takes method.* and {', '.join(_SEARCHABLE)}, not {name}.")
    if isinstance(given, list | tuple) and given:
        return list(given)
    try:
        ((kind, bounds),) = given.items()
        low, high = map(float, bounds)
        if low < high and kind == "uniform":
            return stats.uniform(low, high - low)
        if 0 < low < high and kind.replace("_", "-") == "log-uniform":
            return stats.loguniform(low, high)
    except AttributeError, TypeError, ValueError:
        pass
    raise InputError(
        f"--search {name} needs a list of values, {{uniform: [LOW, HIGH]}} or "
        "{log-uniform: [LOW, HIGH]}."
    )


def trials(search: Mapping[str, Any], count: int | None, most: int) -> list[dict[str, Any]]:
    """Every combination of listed values; or, given `count` or a range, seeded random draws.

    Asking for more draws keeps the earlier ones, where a range is searched.
    """
    if not search:
        return [{}]
    from sklearn.model_selection import ParameterGrid, ParameterSampler

    space = {str(name): _values(str(name), given) for name, given in search.items()}
    sizes = [len(values) if isinstance(values, list) else math.inf for values in space.values()]
    combinations = math.prod(sizes)
    count = count or (_USUAL_DRAWS if combinations == math.inf else int(combinations))
    if min(count, combinations) > most:
        raise InputError(f"The search is past the limit of {most:,} runs. Give fewer --trials.")
    if count >= combinations:
        return list(ParameterGrid(space))
    return [
        {name: v if isinstance(space[name], list) else float(f"{v:.3g}") for name, v in t.items()}
        for t in ParameterSampler(space, count, random_state=0)
    ]
