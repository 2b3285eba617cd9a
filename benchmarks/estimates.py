"""python -m benchmarks.estimates RESULTS...: what `isopleth check` expects of finished studies, over what they took."""

import sys
from pathlib import Path

from isopleth.config.study import Config
from isopleth.files import read_json
from isopleth.verify.table import columns
from isopleth.workflow.costs import MB, cost
from isopleth.workflow.graph import study_stages
from isopleth.workflow.plan import plan_file
from isopleth.workflow.receipts import listing, read_receipt
from isopleth.workflow.volumes import stored


def rows(root: Path) -> list[list[str]]:
    config = Config.checked(
        read_json(plan_file(root))["config"] | {"results_dir": root.parent, "name": root.name}
    )
    volumes, found = {name: stored(config, name) for name in config.data}, []
    for name, stage in study_stages(config).items():
        if receipt := read_receipt(root, name):
            outputs = [stage.arguments["run"].folder] if stage.rule == "train" else stage.outputs
            disk = sum(size for output in outputs if output.exists() for _, size in listing(output))
            expected = cost(stage, volumes)
            found.append((name, expected.memory, receipt.peak_mb * 2**20, expected.disk, disk))
    _, *numbers = zip(*found, strict=True)
    found.append(("all", *map(max, numbers[:2]), *map(sum, numbers[2:])))
    return [
        [
            name,
            f"{taken / MB:.0f}",
            f"{memory / taken:.2f}",
            f"{disk / MB:.0f}",
            f"{space / disk:.2f}" if disk > 10 * MB else "",
        ]
        for name, memory, taken, space, disk in found
    ]


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        head = [folder.name, "memory (MB)", "expected over it", "disk (MB)", "expected over it"]
        print(columns([head, *rows(folder.absolute())], range(1, 5)), end="\n\n")
