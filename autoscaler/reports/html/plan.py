"""The plan as a web page."""

from collections.abc import Mapping

from autoscaler.reports.html.node_map import node_map
from autoscaler.reports.html.occupants import Occupants
from autoscaler.reports.html.page import render
from autoscaler.reports.report import Report
from autoscaler.reports.sections import queues, reserves, teams


def to_html(report: Report, occupants: Mapping[str, Occupants] | None = None) -> str:
    return render(
        "plan.html",
        report=report,
        plan=report.plan,
        teams=teams,
        queues=queues,
        reserves=reserves,
        node_map=node_map(report.plan, occupants or {}),
    )
