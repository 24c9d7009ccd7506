"""`max_load_desired` as whole amounts, so that load is compared exactly."""

from collections.abc import Mapping

from autoscaler.fit.node_state import NodeState
from autoscaler.model.settings import MaxLoad


class Ceiling:
    """The most of each resource that may be requested on usable nodes."""

    def __init__(self, node_state: NodeState, max_load: MaxLoad) -> None:
        self._node_state, self._max_load = node_state, max_load
        self._limits = {name: int(max_load.of(name) * capacity) for name, capacity in node_state.total.items()}

    def excess(self, extra: Mapping[str, int] | None = None, times: int = 1) -> dict[str, int]:
        """How far each resource is over. With `extra`, only its resources, once `times` of it are added."""
        used, limits = self._node_state.used, self._limits
        return {
            name: over
            for name, amount in (dict.fromkeys(limits, 0) if extra is None else extra).items()
            if (over := used.get(name, 0) + amount * times - limits.get(name, 0)) > 0
        }

    def left(self) -> dict[str, int]:
        """How far each resource is under."""
        return {name: limit - self._node_state.used[name] for name, limit in self._limits.items()}

    def describe(self, resource: str, extra: int = 0) -> str:
        """Such as `98.4%, over the ceiling of 97%`, with as many digits as it takes to tell the two apart."""
        load = (self._node_state.used[resource] + extra) / self._node_state.total[resource]
        ceiling = f"{float(self._max_load.of(resource)) * 100:g}"
        shown = (f"{load * 100:.{digits}f}".rstrip("0").rstrip(".") for digits in range(1, 13))
        return f"{next((n for n in shown if float(n) > float(ceiling)), ceiling)}%, over the ceiling of {ceiling}%"
