"""A plot of a run's log."""

import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

PANELS = {
    "Loss": [("step", "loss", "training"), ("validation", "loss", "validation")],
    "Validation RMSE (normalised)": [("validation", "rmse", "")],
    "Validation PSNR (dB)": [("validation", "psnr", "")],
    "Validation SSIM": [("validation", "ssim", "")],
    "Learning rate": [("step", "rate", "")],
    "Gradient norm before clipping": [("step", "gradient_norm", "")],
}
COLOURS = {"step": "#0072B2", "validation": "#D55E00"}


def plot_curves(log: Path, out: Path) -> None:
    """Draw the JSON lines of `log` as a PNG."""
    records: list[dict[str, Any]] = [json.loads(line) for line in log.read_text().splitlines()]
    figure = Figure(figsize=(12, 6.4))
    grid = figure.subplots(
        2, 3, gridspec_kw={"left": 0.06, "right": 0.98, "top": 0.94, "hspace": 0.35, "wspace": 0.25}
    )
    for axes, (title, lines) in zip(grid.flat, PANELS.items(), strict=True):
        for event, key, label in lines:
            points = [
                record for record in records if record["event"] == event and record.get(key) is not None
            ]
            steps = [record["step"] for record in points]
            values = [record[key] for record in points]
            marker = "o" if event == "validation" or len(points) == 1 else ""
            axes.plot(steps, values, color=COLOURS[event], marker=marker, markersize=3, label=label)
        axes.set_title(title, y=1.0, fontsize=11)
        axes.set_xlabel("step")
        axes.locator_params(nbins=5)
        axes.grid(alpha=0.3)
    grid.flat[0].legend(loc="upper right")
    figure.savefig(out, format="png", dpi=90)
