"""How spare room is shared among jobs of one priority. `policy` has the questions that each policy answers."""

POLICIES = {
    "fair": "autoscaler.planning.policies.fair:Fair",
    "throughput": "autoscaler.planning.policies.throughput:Throughput",
}
"""Each name that users may give, and its class. Named as text, so that `--help` imports none of them."""
