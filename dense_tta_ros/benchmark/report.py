"""Results as tables: for a terminal, and as a self-contained page."""

import html
from typing import Any

from tabulate import tabulate

COLUMNS = {
    "miou": ("mIoU %", ".1f"),
    "mae_mm": ("MAE mm", ".1f"),
    "rmse_mm": ("RMSE mm", ".1f"),
    "rmse_sure_mm": ("of surest 90%", ".1f"),
    "abs_rel": ("AbsRel", ".4f"),
    "delta1": ("delta1", ".4f"),
    "coverage_90": ("in 90% bound", ".1%"),
    "predict_ms": ("predict ms", ".1f"),
    "learn_ms": ("learn ms", ".1f"),
    "learn_fraction": ("frames learnt", ".0%"),
    "published": ("reference covered", ".1%"),
    "answered": ("frames answered", ".0%"),
    "median_latency_ms": ("median latency ms", ".0f"),
}
HEADLINES = {"completion": "mae_mm", "depth": "abs_rel", "segmentation": "miou"}
STYLE = """body { font: 15px system-ui, sans-serif; margin: 2em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .35em .8em; border-bottom: 1px solid #ccc }"""


def means_table(runs: list[dict[str, Any]], form: str = "simple") -> str:
    keys = [key for key in COLUMNS if any(key in run["mean"] for run in runs)]
    rows = [[run["method"], *(run["mean"].get(key) for key in keys)] for run in runs]
    titles, formats = zip(("method", ""), *(COLUMNS[key] for key in keys), strict=True)
    return tabulate(rows, titles, form, floatfmt=formats, missingval="-")


def segments_table(task: str, runs: list[dict[str, Any]], form: str = "simple") -> str:
    """Return the task's headline figure by segment, one column a method."""
    title, digits = COLUMNS[HEADLINES[task]]
    rows: dict[tuple[int, str], dict[str, Any]] = {}
    for run in runs:
        for segment in run["segments"]:
            row = rows.setdefault(
                (segment["round"], segment["name"]),
                {"segment": segment["name"], "round": segment["round"]},
            )
            row[f"{run['method']} {title}"] = segment.get(HEADLINES[task])
    return tabulate(
        rows.values(), "keys", form, floatfmt=digits, missingval="-", disable_numparse=[0]
    )


def report_page(results: dict[str, Any]) -> str:
    low_m, high_m = results["depth_range_m"]
    weather = ", ".join(results["simulated_weather"])
    software = ", ".join(f"{name} {version}" for name, version in results["software"].items())
    ranged = any("depth_range" in each for each in results["conditions"])
    unless = ", or in a segment's own range" * ranged
    title = html.escape(f"{results['task'].capitalize()} on {results['source']}")
    method = html.escape(
        f"Each frame is scored before it is learnt from, against {results['reference']}"
        + (
            ". "
            if results["task"] == "segmentation"
            else f" from {low_m:g} to {high_m:g} m{unless}. "
        )
        + (f"The weather is simulated: {weather}. " if weather else "")
        + f"{results['hardware']}; {software}."
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{title}</title><style>{STYLE}</style>
<h1>{title}</h1><p>{method}</p>
<h2>Means</h2>{means_table(results["runs"], "html")}
<h2>Segments</h2>{segments_table(results["task"], results["runs"], "html")}
</html>
"""
