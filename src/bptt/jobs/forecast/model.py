"""The whole path from a window of the past to a forecast.

A `Panel` has already turned raw values into (raw - centre) / spread. From there, for each member:

    x          = (window - anchor) / scale          both taken from the window itself
    linear     = anchor + scale * (A [x, calendar] + b)
    correction = scale * network(x cut into patches, each with the calendar)

The forecast is the sum over members of share * linear + gain * correction, and no lower than the
floor once it is back in raw units.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bptt.cells import named_cell
from bptt.data.windows import Panel, in_pieces
from bptt.gradients import Network
from bptt.nn import Dense, Linear, Recurrent

LEAST_SCALE = 0.01  # Of the series' own deviation, so that a flat window divides by no zero.


class View(NamedTuple):
    """How a member looks at the past."""

    anchor: str  # "last": less the last value. "mean": less the mean, and over the deviation.
    lookback: int
    patch: int  # The rows that make one step of the network; 0 if there is no network.
    joint: bool = False  # Whether it reads all channels at once, not each target on its own.


class Shape(NamedTuple):
    horizon: int
    season: int
    targets: int
    channels: int
    calendar: int
    cell: str
    hidden: int
    layers: int
    views: list[View]

    @property
    def lookback(self) -> int:
        return max(view.lookback for view in self.views)


class Member:
    """A linear map from the window to the whole horizon, and a network that corrects it."""

    def __init__(self, shape: Shape, view: View, dropout: float, engine: str, seed: int) -> None:
        self.view, self.horizon = view, shape.horizon
        self.channels, self.targets = (shape.channels, shape.targets) if view.joint else (1, 1)
        outputs = self.horizon * self.targets
        self.linear = Linear(view.lookback * self.channels + shape.calendar, outputs, engine=engine)
        self.network: Network | None = None
        if view.patch:
            size, step = shape.hidden, view.patch * self.channels + shape.calendar
            layer = Recurrent(
                named_cell(shape.cell),
                *(size, size, shape.layers),
                dropout=dropout,
                engine=engine,
                seed=seed,
            )
            encoder = Dense(step, size, engine=engine, seed=seed + 1)
            self.network = Network(
                layer, outputs, "mae", encoder=encoder, pooling="last", dropout=dropout
            )

    def normalised(self, window: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x, anchor and scale. Only targets are anchored: an input's level may be what matters."""
        x = window[:, -self.view.lookback :].copy()
        own = x[:, :, : self.targets]
        if self.view.anchor == "last":
            anchor = own[:, -1:].copy()
            scale = np.ones_like(anchor)
        else:
            anchor = own.mean(axis=1, keepdims=True)
            scale = own.std(axis=1, keepdims=True) + LEAST_SCALE
        own[...] = (own - anchor) / scale
        return x, anchor, scale

    def features(self, x: np.ndarray, calendar: np.ndarray) -> np.ndarray:
        """What the linear map reads."""
        return np.concatenate([x.reshape(len(x), -1), calendar], axis=1)

    def patches(self, x: np.ndarray, calendar: np.ndarray) -> np.ndarray:
        """What the network reads: the whole patches that end at the origin, oldest first."""
        steps = self.view.lookback // self.view.patch
        patches = x[:, -steps * self.view.patch :].reshape(len(x), steps, -1)
        return np.concatenate([patches, calendar[:, None].repeat(steps, axis=1)], axis=2)

    def baseline(self, x: np.ndarray, calendar: np.ndarray) -> np.ndarray:
        """The linear map's forecast, in the units of x."""
        return self._by_step(self.linear(self.features(x, calendar)))

    def parts(self, window: np.ndarray, calendar: np.ndarray, corrected: bool) -> np.ndarray:
        """The linear forecast and its correction, as (2, origins, horizon, targets).

        `window` is (origins, time, channels): every channel if joint, and else the targets.
        """
        origins, time, channels = window.shape
        if not self.view.joint:
            window = window.transpose(0, 2, 1).reshape(-1, time, 1)
            calendar = calendar.repeat(channels, axis=0)
        x, anchor, scale = self.normalised(window)
        parts = np.zeros((2, len(x), self.horizon, self.targets), np.float32)
        parts[0] = anchor + scale * self.baseline(x, calendar)
        if corrected and self.network is not None:
            parts[1] = scale * self._by_step(self.network(self.patches(x, calendar))[0])
        if self.view.joint:
            return parts
        return parts.reshape(2, origins, channels, -1).transpose(0, 1, 3, 2)

    def _by_step(self, outputs: Any) -> np.ndarray:
        return self.linear.engine.to_numpy(outputs).reshape(-1, self.horizon, self.targets)

    def modules(self) -> dict[str, Any]:
        return {"linear.": self.linear} | ({"network.": self.network} if self.network else {})


@dataclass
class Ensemble:
    shape: Shape
    members: list[Member]
    blend: np.ndarray  # (members, 2): each one's share, which add up to 1, and its gain.
    floor: np.ndarray  # For each target: 0 if it has never been negative, and else -inf.

    @classmethod
    def untrained(cls, shape: Shape, dropout: float, engine: str, seed: int) -> "Ensemble":
        members = [
            Member(shape, view, dropout, engine, seed + 2 * i) for i, view in enumerate(shape.views)
        ]
        blend = np.full((len(members), 2), 1 / len(members))
        return cls(shape, members, blend, np.full(shape.targets, -np.inf))

    def parts(self, panel: Panel, origins: np.ndarray) -> np.ndarray:
        """(members, 2, origins, horizon, targets), in the panel's units."""
        shape, pieces = self.shape, []
        for piece in in_pieces(origins, (shape.lookback + 12 * shape.hidden) * shape.channels):
            window, calendar = panel.past(piece, shape.lookback), panel.calendar[piece]
            own = window[:, :, : shape.targets]
            pieces.append(
                [
                    member.parts(window if member.view.joint else own, calendar, gain > 0)
                    for member, (_, gain) in zip(self.members, self.blend, strict=True)
                ]
            )
        return np.concatenate(pieces, axis=2)

    def blended(
        self, parts: np.ndarray, blend: np.ndarray, panel: Panel, origins: np.ndarray
    ) -> np.ndarray:
        """(origins, horizon, targets), in the data's own units."""
        scaled = np.einsum("mp,mp...->...", blend, parts)
        return np.maximum(panel.raw(scaled, origins), self.floors(panel, origins))

    def floors(self, panel: Panel, origins: np.ndarray) -> np.ndarray:
        """A series that stands below zero has no floor, whatever training saw."""
        window = panel.past(origins, 1)[:, :, : panel.targets]
        return np.where(panel.raw(window, origins) < -panel.rounding(origins), -np.inf, self.floor)

    def forecast(self, panel: Panel, origins: np.ndarray) -> np.ndarray:
        values = 2 * len(self.members) * self.shape.horizon * self.shape.targets
        pieces = in_pieces(origins, values)
        return np.concatenate(
            [self.blended(self.parts(panel, p), self.blend, panel, p) for p in pieces]
        )

    def modules(self) -> dict[str, Any]:
        return {
            f"member{i}.{name}": module
            for i, member in enumerate(self.members)
            for name, module in member.modules().items()
        }
