"""The README and docs/, as prose and fenced blocks."""

import re
import textwrap
from dataclasses import dataclass

from installed import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(
    r"(?:^ *<!-- not run: (?P<mark>[^\n]*?) -->\n+)?^ *```(?P<language>\w*)\n(?P<text>.*?)^ *```$",
    re.M | re.S,
)


@dataclass
class Block:
    page: str
    line: int
    language: str
    text: str
    mark: str | None  # why it cannot run, from a comment that stands before it

    def __str__(self):
        return f"{self.page}:{self.line}"


def blocks():
    for page in PAGES:
        source = page.read_text()
        for match in FENCE.finditer(source):
            text = textwrap.dedent(match["text"])
            language = match["language"] or ("console" if text.startswith("$ ") else "")
            line = source.count("\n", 0, match.start("text"))
            yield Block(page.name, line, language, text, match["mark"])


def prose(page):
    return FENCE.sub("", page.read_text())
