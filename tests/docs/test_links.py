"""Whatever the manual points to is there."""

import re

import pytest

from tests.docs.pages import DOCS, ROOT, quoted, section

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "train/README.md", *sorted(DOCS.glob("*.md"))]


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


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in DOCS.glob("*.md")} - set(links(ROOT / "README.md")) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_path_in_the_code_exists(page):
    paths = [
        name for name in quoted(prose(page)) if re.fullmatch(r"\w[\w/-]*(\.py|/[\w-]+\.(tpl|yaml|json|db)|/)", name)
    ]
    # `autoscale/` is the annotations' prefix.
    places = ROOT, ROOT / "autoscaler", ROOT / "train"
    assert [path for path in paths if path != "autoscale/" and not any((at / path).exists() for at in places)] == []


def test_every_name_in_the_architecture_is_in_the_source():
    folders = "autoscaler", "tests/planning", "tests/control"
    source = "".join(path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.py"))
    names = [name.rpartition(".")[2] for name in quoted(prose(DOCS / "architecture.md")) if "/" not in name]
    assert "STANDING" in names
    assert [name for name in names if " " not in name and not re.search(rf"(?<!\w){name}\b", source)] == []


def test_every_page_that_the_code_names_exists():
    folders = "autoscaler", "charts", "configs", "examples", "train/autoscale_train"
    files = [path for name in folders for path in (ROOT / name).rglob("*") if path.suffix in (".py", ".yaml", ".txt")]
    named = {name for path in files for name in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_every_make_target_is_described():
    targets = re.search(r"(?m)^\.PHONY: (.*)", (ROOT / "Makefile").read_text())[1].split()
    assert [target for target in targets if f"`make {target}`" not in section("development.md")] == []
