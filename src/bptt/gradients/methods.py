"""The gradient methods that training uses. A method is an object that `Network.gradients` takes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bptt.engines import Array
from bptt.gradients.batch import Batch, Outcome
from bptt.nn.checks import whole_number

if TYPE_CHECKING:
    from bptt.gradients.network import Network


class Method(ABC):
    @abstractmethod
    def run(self, net: "Network", batch: Batch) -> Outcome:
        """The loss and gradient of a batch that `net.checked` has passed."""


@dataclass(frozen=True)
class Full(Method):
    """The backward recursion over the whole sequence: exact, with memory for every step."""

    def run(self, net: "Network", batch: Batch) -> Outcome:
        return net.backpropagate(batch)


@dataclass(frozen=True)
class Truncated(Method):
    """Chunks of `steps` steps. The state crosses each cut, but its gradient does not."""

    steps: int

    def __post_init__(self) -> None:
        whole_number("steps", self.steps)

    def run(self, net: "Network", batch: Batch) -> Outcome:
        if net.layer.bidirectional or net.pooling:
            raise ValueError(
                "Truncated needs a forward-only layer with a loss at each step, since it cuts the "
                "sequence into chunks. For a bidirectional or pooled network, use Full()."
            )
        loss, grads, state, d_state = net.backpropagate(batch.steps(0, self.steps, batch.state))
        for start in range(self.steps, batch.x.shape[1], self.steps):
            chunk = net.backpropagate(batch.steps(start, start + self.steps, state))
            loss, state = loss + chunk.loss, chunk.state
            add_gradients(grads, chunk.grads)
        return Outcome(loss, grads, state, d_state)


def add_gradients(total: dict[str, Array], more: dict[str, Array]) -> None:
    for name, gradient in more.items():
        total[name] += gradient
