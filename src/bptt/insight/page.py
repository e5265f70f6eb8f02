"""The report as one HTML page."""

import base64
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from bptt.insight import verdict

if TYPE_CHECKING:
    from bptt.insight.report import Report

SHOWN_CHANNELS = 6


def render(report: "Report", title: str) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("bptt.insight"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(percent=verdict.percent, steps=verdict.steps, comma="{:,}".format)
    return templates.get_template("report.html").render(
        report=report,
        title=title,
        layer=report.network.layer,
        weights=report.network.weight_count,
        pictures={name: _base64(figure.png(dpi=170)) for name, figure in report.figures.items()},
        viewer=_viewer_data(report),
    )


def _viewer_data(report: "Report") -> dict[str, Any]:
    """What the page's script needs to show any one unit. A byte a value keeps the page small."""
    values = [
        {
            "name": f"layer {i + 1}: {name}" if len(report.values) > 1 else name,
            "limits": limits[name],
            "levels": _base64(_levels(array, *limits[name]).T.tobytes()),
        }
        for i, (layer, limits) in enumerate(zip(report.values, report.limits, strict=True))
        for name, array in layer.items()
    ]
    output = next(iter(report.values[0].values()))
    channels = report.inputs.reshape(len(output), -1).T[:SHOWN_CHANNELS].astype(float)
    return {
        "steps": len(output),
        "values": values,
        "unit": _slowest_unit(output),
        "tokens": report.tokens,
        "inputs": [_levels(c, c.min(), c.max()).tolist() for c in channels],
    }


def _levels(values: np.ndarray, low: float, high: float) -> np.ndarray:
    inside = np.nan_to_num(values.astype(float)).clip(low, high)
    return (255 * (inside - low) / (high - low or 1)).round().astype(np.uint8)


def _slowest_unit(output: np.ndarray) -> int:
    """The unit to show first: one that swings widely and holds its value is the most readable."""
    output = np.nan_to_num(output).astype(float).clip(-1e9, 1e9)
    centred = output - output.mean(axis=0)
    return int((centred[3:] * centred[:-3]).sum(axis=0).argmax())


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
