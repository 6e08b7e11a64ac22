"""Every workload, by the name that --workload takes."""

from collections.abc import Callable, Iterator

from ..comparison import Comparison, Context
from . import active_users

WORKLOADS: dict[str, Callable[[Context], Iterator[Comparison]]] = {
    "active_users": active_users.comparisons,
}
