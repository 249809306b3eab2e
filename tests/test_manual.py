"""The Markdown files link only to what exists, and the manual names all that is public."""

import ast
import importlib
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
FOLDERS = [ROOT / "agents_sdk", ROOT / "benchmarks", ROOT / "docs", ROOT / "examples"]
FOLDERS += [ROOT / each for each in ("prometheus", "scripts", "systemd", "tests", "watchdog")]
FOLDERS += [ROOT / "deploy"]
PATHS = [*ROOT.iterdir(), *(each for folder in FOLDERS for each in folder.rglob("*"))]
FILES = sorted(each for each in PATHS if each.is_file())
PAGES = [each for each in FILES if each.suffix == ".md"]
PUBLIC_MODULES = [
    "agents_sdk",
    "agents_sdk.asgi",
    "agents_sdk.guard",
    "agents_sdk.lowlevel",
    "agents_sdk.probe",
    "agents_sdk.testing",
    "agents_sdk.workflow",
    "agents_sdk.wsgi",
    "session_watchdog",
]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [url for each in inline if (url := each.attrGet("href") or each.attrGet("src"))]


def anchors(page):
    """The anchors that GitHub makes from the page's headings."""
    found = tokens(page)
    titles = (found[n + 1] for n, each in enumerate(found) if each.type == "heading_open")
    texts = ("".join(child.content for child in title.children) for title in titles)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def target(page, url):
    path = urlsplit(url).path
    return (page.parent / unquote(path)).resolve() if path else page


def resolves(page, url):
    path, anchor = target(page, url), urlsplit(url).fragment
    return path.exists() and (not anchor or anchor in anchors(path))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    relative = [url for url in links(page) if not urlsplit(url).scheme]
    assert [url for url in relative if not resolves(page, url)] == []


def test_every_page_that_the_source_names_exists():
    sources = (each for each in FILES if each.suffix not in (".md", ".png", ".pyc"))
    named = {
        (source, name)
        for source in sources
        for name in re.findall(r"\bdocs/[\w/-]+\.md\b", source.read_text(errors="replace"))
    }
    assert named
    assert [(source, name) for source, name in named if not (ROOT / name).exists()] == []


def test_the_readme_links_to_every_page_of_the_manual():
    readme = ROOT / "README.md"
    linked = {target(readme, url) for url in links(readme)}
    assert [each for each in ROOT.glob("docs/**/*.md") if each.resolve() not in linked] == []


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_the_manual_names_everything_that_is_exported(module):
    text = "".join(each.read_text() for each in ROOT.glob("docs/**/*.md"))
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", text))))
    assert [name for name in importlib.import_module(module).__all__ if name not in words] == []


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/guides/*.md")), ids=lambda page: page.name)
def test_the_python_in_a_guide_parses_and_what_it_imports_from_us_exists(page):
    for block in (each for each in tokens(page) if each.info == "python"):
        imports = (each for each in ast.parse(block.content).body if type(each) is ast.ImportFrom)
        for line in imports:
            if line.module.partition(".")[0] in ("agents_sdk", "session_watchdog"):
                exported = importlib.import_module(line.module).__all__
                assert {each.name for each in line.names} <= set(exported)
