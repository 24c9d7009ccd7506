"""Whatever the manual points to is there."""

import re

import pytest

from tests.docs.pages import DOCS, ROOT, quoted, rows, section

PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def prose(path):
    return re.sub(r"```.*?```", "", path.read_text(), flags=re.S)


def links(path):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(path)) if "://" not in link]


def anchors(path):
    """As GitHub makes them."""
    return {
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose(path))
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_or_a_heading(page):
    def works(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not works(link)] == []


def test_the_index_lists_every_page():
    assert set(links(DOCS / "README.md")) == {page.name for page in DOCS.glob("*.md")} - {"README.md"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_path_in_the_code_exists(page):
    paths = [name for name in quoted(prose(page)) if re.fullmatch(r"\w+/[\w/]*(\.py|\.tpl|/)", name)]
    assert [path for path in paths if not ((ROOT / path).exists() or (ROOT / "autoscaler" / path).exists())] == []


def test_the_shrink_is_followed_through_functions_that_exist():
    places = [quoted(row[1]) for row in rows("architecture.md", "One shrink, through the code")]
    assert places
    assert [name for path, name in places if f"def {name}(" not in (ROOT / "autoscaler" / path).read_text()] == []


def test_every_make_target_is_described():
    targets = re.search(r"(?m)^\.PHONY: (.*)", (ROOT / "Makefile").read_text())[1].split()
    assert [target for target in targets if f"`make {target}`" not in section("development.md")] == []
