"""Faster stand-ins for `torch.nn.RNN`, `GRU` and `LSTM`."""

from bptt.extras import require

require("torch", "torch")

from bptt.torch.accelerating import accelerate  # noqa: E402
from bptt.torch.modules import GRU, LSTM, RNN, Recurrent  # noqa: E402

__all__ = ["GRU", "LSTM", "RNN", "Recurrent", "accelerate"]
