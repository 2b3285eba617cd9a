"""python -m benchmarks.real_studies [STEP...]: run studies, and write the tables of README.md and docs/results.md."""

import argparse
import os
from pathlib import Path

from benchmarks.real_studies.pages import write_pages
from benchmarks.real_studies.studies import STUDIES
from benchmarks.real_studies.uses import USES, measure

STEPS = [*STUDIES, *USES, "pages"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", nargs="*", help=f"any of {', '.join(STEPS)}; all by default")
    parser.add_argument("--data", type=Path, default=os.environ.get("ISOPLETH_TEST_DATA"))
    parser.add_argument("--cores", type=int, default=2)
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("name the folder of real data with --data or ISOPLETH_TEST_DATA")
    for name in arguments.step:
        if name not in STEPS:
            parser.error(f"there is no step '{name}'")
    data = arguments.data.resolve()
    for name in arguments.step or STEPS:
        if name in STUDIES:
            STUDIES[name].run(data, arguments.cores)
        elif name in USES:
            measure(name, data)
        else:
            write_pages()


if __name__ == "__main__":
    main()
