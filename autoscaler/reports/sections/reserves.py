"""What every format says about reserves."""

from collections.abc import Iterable

from autoscaler.model.plan import ReservePlan
from autoscaler.model.quantity import format_resources
from autoscaler.reports.text import change

HEADINGS = ("Reserve", "Room for", "Each pod", "Nodes", "State")


def rows(reserves: Iterable[ReservePlan]) -> list[list[str]]:
    return [[r.name, _room(r), format_resources(r.requests), _nodes(r), r.message] for r in reserves]


def sentence(reserve: ReservePlan) -> str:
    """Such as `notebooks: room for 5 of 8 (each 1 nvidia.com/gpu); it is restored once it has room for only 4`."""
    room = f"room for {_room(reserve)} (each {format_resources(reserve.requests)}); " if reserve.active else ""
    return f"{reserve.name}: {room}{reserve.message}"


def _room(reserve: ReservePlan) -> str:
    return (
        f"{change(reserve.before, reserve.after)} of {reserve.count}" if reserve.active else f"{reserve.count}, not now"
    )


def _nodes(reserve: ReservePlan) -> str:
    return ",".join(f"{key}={value}" for key, value in reserve.nodes.items()) or "any"
