"""A page's Python blocks run in order, as one script. A block marked `python no-run` does not."""

import re
from pathlib import Path

import make_reference
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
LOCAL_LINK = re.compile(r"\]\(([\w./-]+)(?:#[\w-]*)?\)")
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


@pytest.mark.parametrize(
    "page", sorted(p for p in PAGES if BLOCK.search(PAGES[p])), ids=lambda p: p.name
)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = PAGES[page], {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], str(page), "exec"), names)


def test_links_lead_somewhere():
    links = [page.parent / link for page in PAGES for link in LOCAL_LINK.findall(PAGES[page])]
    assert [link for link in links if not link.exists()] == []


def test_the_readme_lists_every_page():
    listed = {ROOT / link for link in LOCAL_LINK.findall(PAGES[ROOT / "README.md"])}
    assert set(PAGES) - listed == {ROOT / "README.md"}


def test_the_reference_is_current():
    assert PAGES[ROOT / "docs/reference.md"] == make_reference.page(), "Run docs/make_reference.py"


def test_every_public_name_has_a_docstring():
    names = make_reference.public_names()
    assert [name for name, value in names.items() if not make_reference.docstring(value)] == []
