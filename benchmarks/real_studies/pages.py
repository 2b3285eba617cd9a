"""Writing the tables into the pages, between the marks `<!-- table: NAME -->` and `<!-- end -->`."""

import re
import shutil
from collections.abc import Iterable, Sequence

from benchmarks.harness import ROOT
from benchmarks.real_studies.studies import STUDIES
from benchmarks.real_studies.tables import TABLES

PAGES = (ROOT / "README.md", ROOT / "docs/results.md")
MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
PICTURE = "downscaler.geoan"


def markdown(rows: Iterable[Sequence[str]]) -> str:
    """A table whose first row is its header."""
    header, *body = rows
    lines = [f"| {' | '.join(row)} |".replace("|  ", "| ") for row in (header, *body)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines) + "\n"


def write_pages() -> None:
    for page in PAGES:
        filled = MARKED.sub(lambda mark: mark[1] + markdown(TABLES[mark[2]]()) + mark[3], page.read_text())
        page.write_text(filled)
    shutil.copy(STUDIES["europe"].layout.figures / PICTURE, ROOT / "docs/geoan.png")
