"""All that changes during training, and so all that a checkpoint must hold."""

import copy
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from bptt.gradients import Network
from bptt.gradients.batch import map_state
from bptt.training.optimizers import Optimizer
from bptt.training.ranks import Ranks
from bptt.training.run import Snapshot, prefixed, under

CURVE_POINTS = 2000


@dataclass
class History:
    """Training curves. Losses are means over targets; `norms` are of the unclipped gradient."""

    updates: list[int] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    norms: list[float] = field(default_factory=list)
    validated_at: list[int] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)

    def add(self, update: int, loss: float, norm: float, steps: int) -> None:
        """A long run keeps evenly spaced points, so that its history stays small."""
        if (steps - update) % -(-steps // CURVE_POINTS) == 0 or not self.updates:
            self.updates.append(update)
            self.losses.append(loss)
            self.norms.append(norm)


def blend(average: Any, weight: Any, share: Any) -> tuple[Any]:
    return (average + share * (weight - average),)


class State:
    def __init__(self, net: Network, optimizer: Optimizer, average: float) -> None:
        self.net, self.optimizer, self.average = net, optimizer, average
        self.kept = net.state_dict()  # The best weights so far; with no validation, the last good.
        self.averaged = copy.deepcopy(net) if average else net
        self.update, self.history = 0, History()
        self.carried: Any = None

    def keep(self) -> None:
        """Make the present weights those that training ends with."""
        weights = self.averaged.state_dict()
        if not all(np.isfinite(weight).all() for weight in weights.values()):
            raise FloatingPointError("A weight is not finite.")
        self.kept = weights

    def follow_weights(self) -> None:
        """Move the running average on. Early on it forgets faster, to shed the random start."""
        if self.average:
            share = 1 - min(self.average, self.update / (self.update + 9))
            # `weights` would copy a GPU's arrays; `editing` lends them.
            with self.averaged.editing() as weights, self.net.editing() as latest:
                for name, average in weights.items():
                    self.net.engine.update(blend, [average, latest[name]], [share])

    def _moments(self) -> dict[str, Any]:
        moments = self.optimizer.moments.items()
        return {f"moment {i}/{name}": m for name, own in moments for i, m in enumerate(own)}

    def snapshot(self, ranks: Ranks) -> Snapshot:
        to_numpy = self.net.engine.to_numpy
        arrays = {name: np.array(to_numpy(moment)) for name, moment in self._moments().items()}
        arrays |= prefixed("net/", self.net.state_dict()) | prefixed("kept/", self.kept)
        arrays |= prefixed("averaged/", self.averaged.state_dict())
        if self.carried is not None:  # All ranks' rows, so that any number of ranks can resume.
            own = np.array(map_state(to_numpy, self.carried))
            arrays["carried"] = np.concatenate(ranks.from_all(own), axis=-2)
        counts = {"update": self.update, "optimizer updates": self.optimizer.updates}
        return arrays, {**counts, "history": asdict(self.history)}

    def restore(self, snapshot: Snapshot, ranks: Ranks) -> None:
        arrays, info = snapshot
        self.update, self.history = info["update"], History(**info["history"])
        self.kept = under("kept/", arrays)
        if "carried" in arrays:
            own = arrays["carried"][..., slice(*ranks.rows(arrays["carried"].shape[-2])), :]
            self.carried = tuple(own) if own.ndim == 4 else own
        self.optimizer.updates = info["optimizer updates"]
        self.net.load_state_dict(under("net/", arrays))
        self.averaged.load_state_dict(under("averaged/", arrays))
        for name, moment in self._moments().items():
            moment[...] = self.net.engine.asarray(arrays[name], arrays[name].dtype.name)
