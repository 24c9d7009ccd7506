"""JUnit XML: a case for each gate, which fails if it tripped, and one for each job."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from autoscaler.reports.plan import summary
from autoscaler.reports.plan.report import Report
from autoscaler.reports.text import change, plain


def to_junit(report: Report) -> str:
    plan, root = report.plan, Element("testsuites", name="autoscale")
    if report.gates:
        suite = SubElement(root, "testsuite", name="gates")
        for gate in report.gates:
            case = SubElement(suite, "testcase", classname="gates", name=gate.name)
            if gate.tripped:
                SubElement(case, "failure", type=gate.name, message=gate.outcome).text = _lines(*gate.findings)
            else:
                SubElement(case, "system-out").text = gate.outcome

    differs = {found.name: found.message for found in report.differences or [] if found.subject == "job"}
    suite = SubElement(root, "testsuite", name="jobs")
    for job in plan.jobs:
        name, sizes = str(job.key), change(job.current, job.target) + summary.gpus_aside(job)
        case = SubElement(suite, "testcase", classname=plain(f"jobs.{job.kind}"), name=plain(name))
        if job.action == "skip":
            SubElement(case, "skipped", message=plain(job.message))
        SubElement(case, "system-out").text = _lines(
            f"{job.action} {sizes} ({job.reason}): {summary.why(job)}",
            *([f"Against the baseline: {differs[name]}"] if name in differs else []),
            *(f"Warning: {text}" for text in job.warnings),
        )
    SubElement(suite, "system-out").text = _lines(
        *reversed(report.headlines), summary.scope(plan), *(f"Warning: {text}" for text in plan.warnings)
    )

    for element in (*root, root):
        for attribute, tag in (
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ):
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _lines(*texts: str) -> str:
    return "\n".join(plain(text) for text in texts if text)
