"""Every relative link in the README and the docs leads to a file, and to a heading if it names one."""

import re
from collections import Counter

from harness.process import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    words = (re.sub(r"\]\(.*?\)|[^\w -]", "", each.strip().lower()).replace(" ", "-") for each in headings)
    return {f"{word}-{index}" if index else word for word, count in Counter(words).items() for index in range(count)}


def links(page):
    """(link, file, anchor) for those that are no URL."""
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if not re.match(r"[a-z]+:", link):
            path, _, anchor = link.partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor


def test_every_relative_link_resolves():
    broken = [
        f"{page.relative_to(ROOT)}: {link}"
        for page in PAGES
        for link, file, anchor in links(page)
        if not file.exists() or (anchor and file.suffix == ".md" and anchor not in anchors(file))
    ]
    assert not broken, "\n".join(broken)


def test_the_readme_lists_every_page():
    readme, *docs = PAGES
    assert docs and set(docs) <= {file for _, file, _ in links(readme)}
