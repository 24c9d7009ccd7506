"""A loop's metrics, as Prometheus would fetch them."""

import urllib.request
from collections import Counter

from prometheus_client.parser import text_string_to_metric_families

from autoscaler.control.metrics import serving


def scrape(loop):
    """Each metric's sum, by its short name and namespace."""
    with serving(loop, "127.0.0.1", 0) as port, urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
        families = list(text_string_to_metric_families(answer.read().decode()))
    sums = Counter()
    for sample in (sample for family in families for sample in family.samples):
        sums[sample.name.removeprefix("autoscale_"), sample.labels.get("namespace")] += sample.value
    return dict(sums)
