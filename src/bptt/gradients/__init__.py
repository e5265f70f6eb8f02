"""The network that every job trains, the ways to compute its gradient, and their checker."""

from bptt.gradients.batch import Batch, Outcome
from bptt.gradients.checker import GradientReport, WrongGradient, check_gradients
from bptt.gradients.checkpointed import Checkpointed
from bptt.gradients.expanded import Expanded
from bptt.gradients.methods import Full, Method, Truncated
from bptt.gradients.network import Network
from bptt.gradients.rtrl import RTRL

__all__ = [
    "RTRL",
    "Batch",
    "Checkpointed",
    "Expanded",
    "Full",
    "GradientReport",
    "Method",
    "Network",
    "Outcome",
    "Truncated",
    "WrongGradient",
    "check_gradients",
]
