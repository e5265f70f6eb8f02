"""The parts of a forecaster as arrays and JSON, and back. What comes from a file is checked."""

from typing import Any

import numpy as np
import pandas as pd

from bptt.data.frequency import Frequency
from bptt.data.windows import ROW_ARRAYS, Panel
from bptt.jobs.forecast.intervals import SHARES, Intervals
from bptt.jobs.forecast.model import Ensemble, Shape, View
from bptt.jobs.forecast.results import Form, Present
from bptt.jobs.forecast.schema import Schema
from bptt.nn import checks
from bptt.training.run import prefixed, under

PANEL_ARRAYS = (*ROW_ARRAYS, "bounds", "centre", "spread")


def packed(
    schema: Schema, model: Ensemble, intervals: Intervals, present: Present
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    panel, last = present.panel, present.panel.last
    arrays = {"blend": model.blend, "floor": model.floor}
    for prefix, module in model.modules().items():
        arrays |= prefixed(prefix, module.state_dict())
    arrays |= prefixed("intervals.", intervals._asdict())
    arrays |= {f"recent.{name}": getattr(panel, name) for name in PANEL_ARRAYS}
    zone = getattr(last, "tz", None)
    if isinstance(last, pd.DatetimeIndex):
        last = pd.Index(last.as_unit("us").asi8, name=last.name)
    recent = {"keys": [_plain(key) for key in panel.keys], "name": _plain(last.name)}
    recent |= {"zone": zone and str(zone), "frequency": present.frequency, "form": present.form}
    learned = {"schema": vars(schema), "shape": model.shape._asdict(), "recent": recent}
    return {**arrays, "recent.last": last.to_numpy()}, learned


def unpacked(
    arrays: dict[str, np.ndarray], learned: dict[str, Any], engine: str
) -> tuple[Schema, Ensemble, Intervals, Present]:
    described, recent = learned["schema"], learned["recent"]
    categories = [(name, values) for name, values in described["categories"]]
    frequency = Frequency(*described["frequency"])
    schema = Schema(**{**described, "categories": categories, "frequency": frequency})
    shape = Shape(**{**learned["shape"], "views": [View(*v) for v in learned["shape"]["views"]]})
    checks.whole_number("season", shape.season)
    model = Ensemble.untrained(shape, 0.0, engine, 0)
    for prefix, module in model.modules().items():
        module.load_state_dict(under(prefix, arrays))
    model.blend, model.floor = arrays["blend"], arrays["floor"]
    _check_shapes(arrays, schema, shape, len(recent["keys"]))

    frequency, last = Frequency(*recent["frequency"]), pd.Index(arrays["recent.last"])
    if frequency.unit != "step":
        last = pd.DatetimeIndex(arrays["recent.last"].astype("datetime64[us]"))
        last = last.tz_localize("UTC").tz_convert(recent["zone"])
    own: dict[str, Any] = {name: arrays[f"recent.{name}"] for name in PANEL_ARRAYS}
    panel = Panel(**own, keys=recent["keys"], last=last.rename(recent["name"]))
    present = Present(panel, frequency, Form(*recent["form"]))
    return schema, model, Intervals(**under("intervals.", arrays)), present


def _check_shapes(arrays: dict[str, np.ndarray], schema: Schema, shape: Shape, series: int) -> None:
    bounds, targets = arrays["recent.bounds"], len(schema.targets)
    sizes = targets, schema.channels, 2 * len(schema.periods)
    if sizes != (shape.targets, shape.channels, shape.calendar):
        raise ValueError("its columns do not match its weights")
    if bounds.dtype.kind != "i" or bounds[0] or (np.diff(bounds) < 1).any():
        raise ValueError("its recent rows are out of order")
    expected = {
        "blend": (len(shape.views), 2),
        "floor": (targets,),
        "intervals.growth": (shape.horizon, targets),
        "intervals.quantiles": (len(SHARES), targets),
        "intervals.calm": (targets,),
        "recent.values": (bounds[-1], shape.channels),
        "recent.known": (bounds[-1], targets),
        "recent.calendar": (bounds[-1], shape.calendar),
        "recent.bounds": (series + 1,),
        "recent.centre": (series, len(schema.numeric)),
        "recent.spread": (series, len(schema.numeric)),
        "recent.last": (series,),
    }
    for name, size in expected.items():
        if arrays[name].shape != size:
            raise ValueError(f"{name} must have shape {size}, not {arrays[name].shape}")


def _plain(name: Any) -> Any:
    return name if isinstance(name, int | float | None) else str(name)
