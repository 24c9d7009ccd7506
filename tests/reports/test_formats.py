import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import msgspec
import pytest
import yaml
from markdown_it import MarkdownIt

from autoscaler.cli.commands.plan import GATES
from autoscaler.cli.output import to_json, to_yaml
from autoscaler.reports.console import to_text
from autoscaler.reports.nodes import nodes_table
from autoscaler.reports.plan.html import to_html
from autoscaler.reports.plan.junit import to_junit
from autoscaler.reports.plan.markdown import to_markdown
from autoscaler.reports.plan.report import Report, review
from autoscaler.reports.plan.terminal import plan_table
from autoscaler.reports.text import plain
from tests.reports.plans import CONTROLS, MARKUP, job, large, node, plan, saying, waiting
from tests.support.builders import GPU

FORMATS = {
    "table": lambda report: to_text(plan_table(report)),
    "nodes": lambda report: to_text(nodes_table(report.plan)),
    "json": lambda report: to_json(report.as_data()),
    "yaml": lambda report: to_yaml(report.as_data()),
    "markdown": to_markdown,
    "html": to_html,
    "junit": to_junit,
}


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.scripts = [], "", []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, [name for name, _ in attrs]))

    def handle_data(self, data):
        if self.cdata_elem == "script":
            self.scripts.append(data)
        elif not self.cdata_elem:
            self.text += data.replace("\u2060", "")


def rendered(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


def faulty_pods(text, times=1):
    return review(saying(text, times), GATES, saying("earlier"))


@pytest.mark.parametrize("name", FORMATS)
def test_no_control_character_gets_through(name):
    assert not set(FORMATS[name](faulty_pods(CONTROLS))) & set(CONTROLS) - set(map(chr, range(32, 127))) - {"\n"}


@pytest.mark.parametrize("name", ["table", "nodes"])
def test_the_terminal_shows_markup_as_it_is(name):
    assert MARKUP in FORMATS[name](faulty_pods(MARKUP))


@pytest.mark.parametrize("to_page", [to_html, to_junit, lambda report: rendered(to_markdown(report))])
def test_markup_in_a_name_adds_no_element(to_page):
    # The stand-in is as long, and sorts the same way, so that both reports have the same rows.
    page, harmless = (Page(to_page(faulty_pods(text))) for text in (MARKUP, "0" * len(MARKUP)))
    assert MARKUP in page.text
    assert set(map(str, page.tags)) == set(map(str, harmless.tags))


def test_markdown_mentions_nobody_and_links_nothing():
    shown = rendered(to_markdown(faulty_pods(MARKUP)))
    assert not re.search(r"@team|#12|:smile:|http://|www\.", shown)


def test_json_and_yaml_hold_the_same_exact_strings():
    data = faulty_pods(MARKUP + CONTROLS + "訓練").as_data()
    assert json.loads(to_json(data)) == yaml.safe_load(to_yaml(data)) == msgspec.to_builtins(data)


def test_markdown_leads_with_the_headline_and_folds_the_detail():
    text = to_markdown(review(plan(job("a", 6, 2), job("b"), taken_at="2025-06-02T09:30:00Z"), ["shrink"]))
    assert text.startswith("### ❌ autoscale · Plan: 1 to shrink (−4 workers), 1 unchanged.\n")
    shown = Page(rendered(re.sub(r"<details>.*?</details>", "", text, flags=re.S))).text
    assert "2025-06-02T09:30:00Z" in shown
    assert "ml/a shrinks from 6 to 2" in shown
    assert "ml/b" not in shown
    assert "ml/b" in text


def test_markdown_shows_a_warning_unfolded_and_before_the_jobs():
    text = to_markdown(review(plan(job("a", 6, 2), job("b", warnings=["its bounds are unreadable"])), ["over-load"]))
    shown = re.sub(r"<details>.*?</details>", "", text, flags=re.S)
    assert shown.index("ml/b: its bounds are unreadable") < shown.index("ml/a")


@pytest.mark.parametrize("text", ["x", "word " * 8, "<訓@" * 20, "@<" * 400], ids=len)
def test_markdown_stays_under_a_comments_limit(text):
    markdown = to_markdown(faulty_pods(text, 1000 if len(text) < 100 else 30))
    assert len(markdown.encode()) < 65_000
    assert markdown.count("<details") == markdown.count("</details>") == 7
    assert re.search(r"… and [\d,]+ more", markdown)


def test_markdown_of_a_large_plan_keeps_every_change():
    markdown = to_markdown(Report(large()))
    assert (markdown.count("| shrink |"), markdown.count("| grow |")) == (5, 20)
    assert markdown.count("| hold |") + int(re.search(r"and (\d+) more", markdown)[1]) == 975


def test_junit_has_a_case_for_each_gate_and_job():
    jobs = job("a", 2, 6), job("b", action="skip", message="paused")
    root = ElementTree.fromstring(to_junit(review(plan(*jobs), ["shrink", "changes"])))
    cases = {case.get("name"): [child.tag for child in case] for case in root.iter("testcase")}
    assert cases == {
        "changes": ["failure"],
        "shrink": ["system-out"],
        "ml/a": ["system-out"],
        "ml/b": ["skipped", "system-out"],
    }
    assert root.find(".//failure").text == "ml/a grows from 2 to 6"
    assert [root.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["4", "1", "0", "1"]


def test_junit_is_well_formed_whatever_the_names():
    assert plain(CONTROLS) in "".join(ElementTree.fromstring(to_junit(faulty_pods(CONTROLS))).itertext())


@pytest.mark.parametrize(("count", "boxed"), [(12, False), (31, True)])
def test_only_a_long_table_scrolls_in_its_own_box(count, boxed):
    page = to_html(Report(plan(*(job(f"j{i}") for i in range(count)))))
    assert ('class="scroll long"' in page) == boxed


def test_html_asks_for_nothing_outside_itself():
    source = to_html(faulty_pods("x"))
    assert re.findall(r'\b(?:src|href)="([^"]*)"', source) == ["data:,"]
    assert not re.search(r"url\(|@import|fetch\(|https?:", source)
    assert "default-src 'none'" in source


def test_the_map_splits_each_node_into_used_planned_freed_stranded_and_free():
    nodes = [
        node("a", 5, 2),
        node("b", 0, 3),
        node("c", 3, stranded={GPU: 2}),
        node("d", -1),
        node("e", allocatable={}),
    ]
    placed = plan(job("j", 1, 3, placements={"a": 2}), nodes=nodes, waiting=[waiting("p", placements={"a": 1})])
    data = json.loads(Page(to_html(Report(placed))).scripts[0])
    assert data["resources"][0]["name"] == GPU
    assert [n["amounts"][0] and n["amounts"][0]["parts"] for n in data["nodes"]] == [
        [3, 3, 0, 0, 2],
        [5, 0, 3, 0, 0],
        [5, 0, 0, 2, 1],
        [8, 0, 0, 0, 0],
        None,
    ]
    assert data["nodes"][0]["planned"] == ["+2 ml/j", "+1 ml/p (waiting)"]


@pytest.mark.parametrize("name", ["table", "markdown", "html"])
def test_a_plan_with_no_jobs_says_how_to_opt_in(name):
    assert "autoscale/max-replicas" in FORMATS[name](Report(plan(load={}, nodes=[])))


def test_jinja_is_loaded_only_for_html():
    def loads_jinja(output):
        command = [sys.executable, "-X", "importtime", "-m", "autoscaler", "plan", "--demo", "-o", output]
        return "jinja2" in subprocess.run(command, capture_output=True, text=True, check=True).stderr

    assert loads_jinja("html")
    assert not loads_jinja("markdown")
