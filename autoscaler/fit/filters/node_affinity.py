"""NodeAffinity: `nodeSelector` and required node affinity."""

from collections.abc import Sequence

import numpy as np

from autoscaler.fit.node_index import NodeIndex, Positions
from autoscaler.model.kube.meta import Labels
from autoscaler.model.kube.selectors import NodeSelector, NodeSelectorTerm

REASON = "didn't match Pod's node affinity/selector"


def matching(index: NodeIndex, selector: Labels, affinity: NodeSelector | None) -> Positions:
    """The nodes that match both. Nothing is spent on those that a name or a label rules out."""
    if not selector and affinity is None:
        return index.everywhere
    pools = [index.by_label(key).get(value, []) for key, value in selector.items()]
    labelled: Sequence[int] = min(pools, key=len, default=range(len(index)))
    if affinity is not None:
        found = set[int]()
        for term in affinity.node_selector_terms:
            narrowest = _narrowest(index, term)
            tried = labelled if narrowest is None else min(labelled, narrowest, key=len)
            found.update(i for i in tried if term.matches(index.nodes[i].name, index.nodes[i].labels))
        labelled = sorted(found)
    return np.array([i for i in labelled if selector.items() <= index.nodes[i].labels.items()], dtype=np.intp)


def _narrowest(index: NodeIndex, term: NodeSelectorTerm) -> list[int] | None:
    """Nodes that include every match of the term, or None if it has nothing to look up."""
    for field in term.match_fields:
        if field.operator == "In":
            return [index.position[name] for name in field.values if name in index.position]
    lookups = [
        [index.by_label(r.key).get(value, []) for value in r.values]
        for r in term.match_expressions
        if r.operator == "In"
    ]
    if not lookups:
        return None
    return [i for posting in min(lookups, key=lambda postings: sum(map(len, postings))) for i in posting]
