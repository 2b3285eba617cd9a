"""Writing the tables into the pages, between the marks `<!-- table: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Iterable, Sequence

from PIL import Image

from benchmarks.harness import ROOT
from benchmarks.real_studies.studies import STUDIES
from benchmarks.real_studies.tables import TABLES
from isopleth.verify.table import table_lines

PAGES = (ROOT / "README.md", ROOT / "docs/results.md")
MARKED = re.compile(r"(<!-- (?:table: )?(\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
PICTURE = "downscaler.geoan.maps.png"


def markdown(rows: Iterable[Sequence[str]]) -> str:
    """A table whose first row is its header."""
    header, *body = rows
    lines = [f"| {' | '.join(row)} |".replace("|  ", "| ") for row in (header, *body)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines) + "\n"


def _filled(mark: re.Match[str]) -> str:
    if mark[2] == "verdict":
        lines = table_lines(STUDIES["europe-downscaling"].metrics, ["downscaler"])
        return "\n".join([f"{mark[1]}```text", *lines, "```", mark[3]])
    return mark[1] + markdown(TABLES[mark[2]]()) + mark[3]


def write_pages() -> None:
    for page in PAGES:
        page.write_text(MARKED.sub(_filled, page.read_text()))
    with Image.open(STUDIES["europe-geoan"].layout.figures / PICTURE) as maps:
        first_row = maps.crop((0, 0, maps.width, maps.height // 4))
        first_row.convert("RGB").quantize().save(ROOT / "docs/geoan.png", optimize=True)
