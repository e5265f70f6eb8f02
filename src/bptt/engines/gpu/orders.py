"""How each direction reads a batch.

The kernels know only one direction. They take arrays that are time-major and in *running order*:
for the second direction, each row is turned round within its own length.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Order(NamedTuple):
    reverse: bool = False
    lengths: Tensor | None = None  # int32 (batch,)
    resets: Tensor | None = None  # int8 (time, batch), in running order
    real: Tensor | None = None  # (time, batch, 1), false in the padding
    sources: Tensor | None = None  # Likewise: where each step comes from, in a ragged reversal

    def turned(self, values: Tensor) -> Tensor:
        """From time to running order, or back. `values` is (time, batch, any)."""
        if not self.reverse:
            return values
        if self.sources is None:
            return values.flip(0)
        return values.gather(0, self.sources.expand_as(values))


def orders_of(
    time: int, lengths: Tensor | None, resets: Tensor | None, directions: int
) -> list[Order]:
    """Worked out on the card, so that nothing is waited for and a CUDA graph can hold it.

    The orders keep `lengths`, int32, itself, and a copy of `resets`, boolean (batch, time).
    """
    real = sources = None
    if lengths is not None:
        steps, ends = torch.arange(time, device=lengths.device).view(-1, 1, 1), lengths[:, None]
        real = steps < ends
        if directions == 2:
            sources = torch.where(real, ends - 1 - steps, steps)
    if resets is not None:
        resets = resets.T.to(torch.int8, memory_format=torch.contiguous_format)
    orders = [Order(False, lengths, resets, real)]
    if directions == 2:
        back = Order(True, lengths, None, real, sources)
        if resets is not None:  # Read backward, a sequence begins just after the next one's start.
            marks = back.turned(resets[:, :, None])[:, :, 0].roll(1, 0).contiguous()
            marks[:1].zero_()
            back = back._replace(resets=marks)
        orders.append(back)
    return orders
