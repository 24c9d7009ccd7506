"""NodeAffinity: `nodeSelector` and required node affinity."""

import numpy as np

from autoscaler.fit.node_index import NodeIndex, Positions
from autoscaler.model.kube.meta import Labels
from autoscaler.model.kube.selectors import NodeSelector, NodeSelectorTerm

REASON = "didn't match Pod's node affinity/selector"


def matching(index: NodeIndex, selector: Labels, affinity: NodeSelector | None) -> Positions:
    """The nodes that match both. Nothing is spent on those that a name or a label rules out."""
    if not selector and affinity is None:
        return index.everywhere
    pools: list[list[int]] = [index.by_label(key).get(value, []) for key, value in selector.items()]
    if affinity is not None:
        terms = [_narrowest(index, term) for term in affinity.node_selector_terms]
        if None not in terms:
            pools.append(sorted({i for term in terms for i in term or ()}))
    candidates = min(pools, key=len, default=range(len(index)))
    return np.array(
        [
            i
            for i in candidates
            if selector.items() <= (node := index.nodes[i]).labels.items()
            and (affinity is None or affinity.matches(node.name, node.labels))
        ],
        dtype=np.intp,
    )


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
