"""What the kernels run on: a card, or Triton's interpreter."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, NamedTuple

import numpy as np
import torch
import triton

INTERPRETED = bool(triton.knobs.runtime.interpret)  # TRITON_INTERPRET=1, before Triton is imported.


class Card(NamedTuple):
    processors: int
    shared_bytes: int  # The most shared memory that one program may have.
    serial: bool = False  # Whether programs run one after another, as they do in the interpreter.


H100 = Card(132, 227 << 10)


@cache
def card_of(device: torch.device) -> Card:
    """The interpreter follows the plans of an H100."""
    if device.type != "cuda":
        return H100._replace(serial=True)
    card: Any = torch.cuda.get_device_properties(device)
    if torch.version.hip or card.major < 8:
        raise ValueError(
            f"The gpu engine needs an NVIDIA card of compute capability 8.0 or more, not "
            f"{card.name} ({card.major}.{card.minor}). Use the cpu engine."
        )
    return Card(card.multi_processor_count, card.shared_memory_per_block_optin)


def find_device() -> torch.device:
    if INTERPRETED:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "finds none" if torch.version.cuda else "was built without CUDA"
        raise ValueError(
            f"The gpu engine needs an NVIDIA GPU, but PyTorch {torch.__version__} {cause}. "
            "Use the cpu engine, or set TRITON_INTERPRET=1 to run the kernels slowly on the CPU."
        )
    return torch.device("cuda")  # Whichever card is current.


def wants_exact(dtype: torch.dtype) -> bool:
    """Whether products keep float32's precision. cuBLAS obeys the same setting of PyTorch's."""
    return dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision != "tf32"


def in_own_type(function: Callable) -> Callable:
    """Keep a caller's `torch.autocast` from narrowing the function's products."""

    @wraps(function)
    def guarded(*arguments: Any) -> Any:
        with torch._C._DisableAutocast():
            return function(*arguments)

    return guarded


def on_card(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda or INTERPRETED


def capturing() -> bool:
    """Whether work is being recorded in a CUDA graph, and not run."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def upload(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """A copy on the device. The host does not wait for the work that is queued before it."""
    if capturing():  # A replay would read host memory that had long been freed.
        raise ValueError(
            "A CUDA graph cannot hold an array from the host. While one is captured, give every "
            "argument as a CUDA tensor, `lengths` and `resets` too."
        )
    return torch.from_numpy(np.array(values, order="C")).to(device, non_blocking=True)
