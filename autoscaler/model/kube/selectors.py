"""Label selectors and node selectors."""

import re
from collections.abc import Iterator, Mapping

from autoscaler.model.kube.meta import Fields, Labels

_INT64 = re.compile(r"[+-]?[0-9]{1,19}")


def _integer(text: str) -> int | None:
    return int(text) if _INT64.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


class Requirement(Fields, frozen=True):
    """One expression of a selector: a key, an operator and values."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        """A malformed requirement matches nothing."""
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return bool(self.values) and value not in self.values
            case "Exists":
                return not self.values and value is not None
            case "DoesNotExist":
                return not self.values and value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                actual, bound = _integer(value), _integer(self.values[0])
                if actual is not None and bound is not None:
                    return actual > bound if self.operator == "Gt" else actual < bound
        return False


class LabelSelector(Fields, frozen=True):
    """Labels and expressions, all of which an object must match."""

    match_labels: Labels = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and (
            not self.match_expressions or all(r.matches(labels) for r in self.match_expressions)
        )

    def anchors(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Labels that every match carries, with their possible values: what an index can look up."""
        for key, value in self.match_labels.items():
            yield key, (value,)
        for requirement in self.match_expressions:
            if requirement.operator == "In":
                yield requirement.key, requirement.values

    def label_keys(self) -> set[str]:
        return {*self.match_labels, *(r.key for r in self.match_expressions)}


class NodeSelectorTerm(Fields, frozen=True):
    """Requirements on a node's labels and name, all of which it must meet."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """An empty term matches no node."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(r.matches(labels) for r in self.match_expressions)
            and all(len(r.values) == 1 and r.matches({"metadata.name": name}) for r in self.match_fields)
        )

    def anchors(self) -> list[Requirement]:
        """The requirements that name their values, so that an index can look them up."""
        return [r for r in (*self.match_fields, *self.match_expressions) if r.operator == "In"]


class NodeSelector(Fields, frozen=True):
    """Terms, of which a node must match one."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)
