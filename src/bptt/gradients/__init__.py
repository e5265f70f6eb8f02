"""The network that every job trains, and the ways to compute its gradient."""

from bptt.gradients.batch import Batch, Outcome
from bptt.gradients.methods import Full, Method, Truncated
from bptt.gradients.network import Network

__all__ = ["Batch", "Full", "Method", "Network", "Outcome", "Truncated"]
