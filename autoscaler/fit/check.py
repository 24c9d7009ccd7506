"""What a filter gives for a pod: its checks. A refusal is a value, and none is stored per node."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from autoscaler.fit.node_index import At, Counts, Mask, Positions
from autoscaler.fit.topology import Topology
from autoscaler.model.kube.pod import Pod


class AntiAffinity(NamedTuple):
    """The constraint that a domain with one such pod takes no other."""

    topology: Topology


class SelfAffinity(NamedTuple):
    """The constraint that a pod goes only to domains that have others of its kind."""

    topologies: list[Topology]
    first: Callable[[], bool]
    """Whether the next pod is the first of its kind, which may go anywhere and which the rest must follow."""


class EvenSpread(NamedTuple):
    """The constraint that a domain takes a pod only while it has under `max_skew` more than the emptiest one."""

    topology: Topology
    counts: Callable[[], NDArray[np.int32]]
    max_skew: int
    domains: Positions | None
    """Those among which the emptiest is sought. None if the lowest count is taken as 0."""


class Check(NamedTuple):
    """One rule of one filter, for one pod."""

    reason: str
    """In the scheduler's words."""
    passes: Callable[[At], Mask]
    """Judges the nodes as they are when called. The result is not the caller's to change."""
    resolved_by_removing: Callable[[Pod], bool] | None = None
    """Whether taking such a pod away could help. None if shrinking never would."""
    constraint: AntiAffinity | SelfAffinity | EvenSpread | None = None
    """How the place of one such pod binds the next, if it does."""
    room: Callable[[At], Counts] | None = None
    """How many such pods each node takes, if the rule counts something that they use up."""
