"""The whole path from a window of the past to a forecast.

A `Panel` has already turned raw values into (raw - centre) / spread. From there, for each member:

    x          = frame.into(window)         bent or not, less an anchor, over a scale
    baseline   = A [x, calendar] + b
    linear     = frame.out_of(baseline)
    correction = frame.out_of(baseline + network(patches of x, each with the calendar)) - linear

The forecast is the sum over members of share * linear + gain * correction, turned back into raw
units, and no lower than the floor.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bptt.cells import named_cell
from bptt.data.windows import Panel, in_pieces
from bptt.engines import Array
from bptt.gradients import Network
from bptt.nn import Dense, Linear, Recurrent

KNEE = 0.2  # In deviations from the raw zero, where the bend turns from a line to a logarithm.
MOST_MOVE = 4.0  # A bent forecast lies within a factor of exp(4) of its anchor.
LEAST_SCALE = 0.01  # Of the series' own deviation, so that a flat window divides by no zero.


class View(NamedTuple):
    """How a member looks at the past."""

    anchor: str  # "last": less the last value. "mean": less the mean, and over the deviation.
    lookback: int
    patch: int = 0  # The rows that make one step of the network; 0 if there is no network.
    joint: bool = False  # Whether it reads all channels at once, not each target on its own.
    bent: bool = False  # See `Frame`.
    smoothed: bool = True  # Whether its linear map starts from the smoother, or from the anchor.


class Frame(NamedTuple):
    """The units of one member for some windows. Each array is (windows, 1, targets), or a number.

    The bend is an inverse hyperbolic sine about the raw zero, with a slope of 1 at the centre. Far
    from zero it is a logarithm, which makes growth by a factor look like growth by a step.
    """

    offset: Any  # From the raw zero to the series' centre; None if there is no bend.
    anchor: Any
    scale: Any
    xp: Any = np  # The namespace of the arrays.

    @property
    def stretch(self) -> Array:
        return self.xp.sqrt(self.offset * self.offset + KNEE**2)

    def into(self, values: Array) -> Array:
        if self.offset is not None:
            values = self.stretch * self.xp.asinh((values + self.offset) / KNEE)
        return (values - self.anchor) / self.scale

    def out_of(self, x: Array) -> Array:
        if self.offset is None:
            return self.anchor + self.scale * x
        move = (self.scale * x / self.stretch).clip(-MOST_MOVE, MOST_MOVE)
        return KNEE * self.xp.sinh(self.anchor / self.stretch + move) - self.offset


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
    """A linear map from the window to the whole horizon, and perhaps a network that corrects it.

    It computes on its engine's arrays.
    """

    def __init__(self, shape: Shape, view: View, dropout: float, engine: str, seed: int) -> None:
        self.view, self.horizon, self.season = view, shape.horizon, shape.season
        self.channels, self.targets = (shape.channels, shape.targets) if view.joint else (1, 1)
        outputs = self.horizon * self.targets
        self.linear = Linear(view.lookback * self.channels + shape.calendar, outputs, engine=engine)
        self.engine = self.linear.engine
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

    def normalised(self, window: Array, offset: np.ndarray) -> tuple[Array, Frame]:
        """x, and its frame. Only targets are changed: an input's level may be what matters."""
        xp, x = self.engine.xp, window[:, -self.view.lookback :]
        frame = Frame(self.engine.asarray(offset, "float32") if self.view.bent else None, 0, 1, xp)
        own = frame.into(x[:, :, : self.targets])
        if self.view.anchor == "last":
            frame = frame._replace(anchor=own[:, -1:])
        else:
            scale = xp.std(own, axis=1, keepdims=True) + LEAST_SCALE
            frame = frame._replace(anchor=xp.mean(own, axis=1, keepdims=True), scale=scale)
        own = (own - frame.anchor) / frame.scale
        return xp.concat([own, x[:, :, self.targets :]], axis=2), frame

    def features(self, x: Array, calendar: Array) -> Array:
        """What the linear map reads."""
        return self.engine.xp.concat([x.reshape(len(x), -1), calendar], axis=1)

    def patches(self, x: Array, calendar: Array) -> Array:
        """What the network reads: the whole patches that end at the origin, oldest first."""
        xp, steps = self.engine.xp, self.view.lookback // self.view.patch
        patches = x[:, -steps * self.view.patch :].reshape(len(x), steps, -1)
        dates = xp.broadcast_to(calendar[:, None], (len(x), steps, calendar.shape[1]))
        return xp.concat([patches, dates], axis=2)

    def baseline(self, x: Array, calendar: Array) -> Array:
        """The linear map's forecast, in the units of x."""
        return self._by_step(self.linear(self.features(x, calendar)))

    def parts(
        self, window: np.ndarray, offset: np.ndarray, calendar: np.ndarray, corrected: bool
    ) -> np.ndarray:
        """The linear forecast and its correction, as (2, origins, horizon, targets).

        `window` is (origins, time, channels): every channel if joint, and else the targets.
        """
        origins, time, channels = window.shape
        if not self.view.joint:
            window = window.transpose(0, 2, 1).reshape(-1, time, 1)
            offset, calendar = offset.reshape(-1, 1, 1), calendar.repeat(channels, axis=0)
        to_numpy, calendar = self.engine.to_numpy, self.engine.asarray(calendar, "float32")
        x, frame = self.normalised(self.engine.asarray(window, "float32"), offset)
        baseline = self.baseline(x, calendar)
        parts = np.zeros((2, len(x), self.horizon, self.targets), np.float32)
        parts[0] = to_numpy(frame.out_of(baseline))
        if corrected and self.network is not None:
            correction = self._by_step(self.network(self.patches(x, calendar))[0])
            parts[1] = to_numpy(frame.out_of(baseline + correction)) - parts[0]
        if self.view.joint:
            return parts
        return parts.reshape(2, origins, channels, -1).transpose(0, 1, 3, 2)

    def _by_step(self, outputs: Array) -> Array:
        return outputs.reshape(-1, self.horizon, self.targets)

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
        """(members, 2, origins, horizon, targets), in the panel's units. Unused ones are 0."""
        shape = self.shape
        parts = np.zeros(
            (*self.blend.shape, len(origins), shape.horizon, shape.targets), np.float32
        )
        each = (shape.lookback + 12 * shape.hidden) * shape.channels
        for piece in in_pieces(np.arange(len(origins)), each):
            at = origins[piece]
            window, offset = panel.past(at, shape.lookback, shape.season), panel.offsets(at)
            for part, member, (share, gain) in zip(parts, self.members, self.blend, strict=True):
                if share:
                    seen = window if member.view.joint else window[:, :, : shape.targets]
                    part[:, piece] = member.parts(seen, offset, panel.calendar[at], gain > 0)
        return parts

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
