"""Every link within the project leads to a file, and to a heading if it names one."""

import re
from collections import Counter

import pytest
from installed import ROOT
from pages import PAGES, prose


def anchors(page):
    """As GitHub makes them from the headings."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.M):
        text = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", heading).lower()
        anchor = re.sub(r"[^\w\- ]", "", text).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def links(page):
    without_code = re.sub(r"`[^`\n]*`", "", prose(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", without_code) if "://" not in link]


def is_sound(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    assert [link for link in links(page) if not is_sound(page, link)] == []


def test_broken_links_are_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# `It`, here\n[1](#it-here) [2](#there) [3](b.md) [4](a.md) `x[0](5)`\n")
    assert [link for link in links(page) if not is_sound(page, link)] == ["#there", "b.md"]


def test_the_readme_lists_every_page():
    listed = {(ROOT / link.partition("#")[0]) for link in links(PAGES[0])}
    assert [page.name for page in PAGES[1:] if page not in listed] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_make_targets_exist(page):
    targets = re.findall(r"^([a-z][a-z0-9-]*):", (ROOT / "Makefile").read_text(), re.M)
    code = "\n".join(re.findall(r"```.*?```|`[^`\n]+`", page.read_text(), re.S))
    named = re.findall(r"(?:^|`|\$ |sudo )make ([a-z][a-z0-9-]*)", code, re.M)
    assert sorted(set(named) - set(targets)) == []
