"""Each module here that has `comparisons` is a workload, under the name that --workload takes."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator

from ..comparison import Comparison, Context

_MODULES = {found.name: importlib.import_module(f".{found.name}", __name__) for found in pkgutil.iter_modules(__path__)}

WORKLOADS: dict[str, Callable[[Context], Iterator[Comparison]]] = {
    name: module.comparisons for name, module in _MODULES.items() if hasattr(module, "comparisons")
}
