"""The plan as a web page."""

from autoscaler.reports import queues, reserves, teams
from autoscaler.reports.html.node_map import node_map
from autoscaler.reports.html.page import render
from autoscaler.reports.report import Report


def to_html(report: Report) -> str:
    return render(
        "plan.html",
        report=report,
        plan=report.plan,
        teams=teams,
        queues=queues,
        reserves=reserves,
        node_map=node_map(report.plan),
    )
