"""The plan as a web page."""

from autoscaler.reports import reserves, teams
from autoscaler.reports.html.node_map import node_map
from autoscaler.reports.html.page import render
from autoscaler.reports.report import Report


def to_html(report: Report) -> str:
    return render(
        "plan.html", report=report, plan=report.plan, teams=teams, reserves=reserves, node_map=node_map(report.plan)
    )
