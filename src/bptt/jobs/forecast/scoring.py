"""Score forecasts beside the naive ones, and put the result into words."""

from typing import Any

import numpy as np

from bptt.data.windows import Panel, evenly
from bptt.jobs.forecast.model import Shape

MOST_ORIGINS, MOST_VALUES = 20_000, 1_000_000
LABELS = {
    "mae": "this model",
    "linear_mae": "its linear part alone",
    "naive_mae": "naive (last value)",
    "seasonal_naive_mae": "seasonal naive",
}


def affordable(origins: np.ndarray, shape: Shape) -> np.ndarray:
    return evenly(
        origins, min(MOST_ORIGINS, max(20, MOST_VALUES // (shape.horizon * shape.targets)))
    )


def outcomes(panel: Panel, origins: np.ndarray, horizon: int) -> np.ndarray:
    """What came after each origin, in raw units, and NaN where that is not known."""
    future, known = panel.future(origins, horizon)
    return np.where(known, panel.raw(future, origins), np.nan)


def coverage(lower: np.ndarray, upper: np.ndarray, panel: Panel, origins: np.ndarray) -> float:
    actual = outcomes(panel, origins, lower.shape[1])
    margin = panel.rounding(origins)
    return float(
        ((lower - margin <= actual) & (actual <= upper + margin))[np.isfinite(actual)].mean()
    )


def scored(
    forecasts: dict[str, np.ndarray], panel: Panel, origins: np.ndarray, shape: Shape, names: list
) -> dict[str, Any]:
    """The mean absolute errors of `forecasts`, which has at least "mae", and of the naive ones."""
    steps, own = np.arange(1, shape.horizon + 1), slice(shape.targets)
    first = panel.bounds[panel.series_of(origins), None]
    forecasts = {**forecasts, "naive_mae": panel.raw(panel.values[origins, None, own], origins)}
    if shape.season > 1:
        rows = origins[:, None] - (-steps % shape.season)
        rows = np.where(rows < first, origins[:, None], rows)
        forecasts["seasonal_naive_mae"] = panel.raw(panel.values[:, own][rows], origins)
    actual = outcomes(panel, origins, shape.horizon)
    known = np.isfinite(actual)
    sums = {key: np.nansum(abs(f - actual), axis=(0, 1)) for key, f in forecasts.items()}
    scores: dict[str, Any] = {key: float(s.sum() / known.sum()) for key, s in sums.items()}
    scores["rmse"] = float(np.sqrt(np.nanmean((forecasts["mae"] - actual) ** 2)))
    scores |= {"origins": len(origins), "horizon": shape.horizon, "season": shape.season}
    if len(names) > 1:
        scores["targets"] = {
            str(name): {key: float(s[i] / count) for key, s in sums.items()}
            for i, (name, count) in enumerate(zip(names, known.sum(axis=(0, 1)), strict=True))
            if count
        }
    return scores


def described(scores: dict[str, Any]) -> str:
    keys = [key for key in LABELS if key in scores]
    labels = {**LABELS, "seasonal_naive_mae": f"seasonal naive ({scores['season']} rows)"}
    lines = [
        f"Mean absolute error of {scores['origins']:,} forecasts, "
        f"each up to {scores['horizon']} step(s) ahead:"
    ]
    if "targets" in scores:
        table = [["target", *(labels[key] for key in keys)]]
        for name, own in [*scores["targets"].items(), ("all", scores)]:
            table.append([name, *(_number(own[key]) for key in keys)])
    else:
        table = [[labels[key], _number(scores[key])] for key in keys]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *cells in table:
        numbers = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        lines.append("  ".join(["", name.ljust(widths[0]), *numbers]))
    lines.append(_verdict(scores))
    if "coverage" in scores:
        lines.append(f"The 80% intervals held {scores['coverage']:.0%} of the values.")
    if scores.get("seen_in_training"):
        lines.append("These dates are from the training period, so the scores may flatter it.")
    return "\n".join(lines)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.4g}"


def _rival(scores: dict[str, Any]) -> tuple[float, str]:
    return min((scores[key], key[:-4].replace("_", " ")) for key in scores if "naive" in key)


def _verdict(scores: dict[str, Any]) -> str:
    error, rival = _rival(scores)
    if scores["mae"] >= 0.995 * error:
        return f"The model does not beat the {rival} forecast on this data."
    verdict = f"The model's error is {1 - scores['mae'] / error:.0%} below the {rival} forecast's."
    behind = [
        name for name, own in scores.get("targets", {}).items() if own["mae"] >= _rival(own)[0]
    ]
    return verdict + (f" It does not beat the naive ones on {', '.join(behind)}." if behind else "")
