"""The GPU engine's primitives. PyTorch lends storage and cuBLAS; its autograd is never used."""

from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from torch import Tensor

from bptt.cells import Cell
from bptt.engines.contract import Engine, Scan, Weights
from bptt.engines.gpu import elementwise
from bptt.engines.gpu.card import find_device, in_own_type, upload
from bptt.engines.gpu.scan import GpuScan


class GpuEngine(Engine):
    name = "gpu"
    dtypes = ("float32", "bfloat16", "float16")
    xp = array_api_compat.torch

    def __init__(self) -> None:
        self.device = find_device()

    def take_place(self, place: int) -> None:
        if self.device.type == "cuda":
            torch.cuda.set_device(place % torch.cuda.device_count())

    def owns(self, values: Any) -> bool:
        return isinstance(values, Tensor)

    def free_memory(self) -> int | None:
        if self.device.type != "cuda":
            return None
        idle = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return torch.cuda.mem_get_info()[0] + idle

    def asarray(self, values: Any, dtype: str) -> Tensor:
        if not isinstance(values, Tensor):
            on_host = np.asarray(values, "float32" if dtype == "bfloat16" else dtype)
            values = upload(on_host, self.device)
        values = values.detach() if values.requires_grad else values
        return values.to(self.device, getattr(torch, dtype))

    def to_numpy(self, array: Any) -> np.ndarray:
        if not isinstance(array, Tensor):
            return np.asarray(array)
        return (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)

    def zeros(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        return torch.zeros(shape, dtype=getattr(torch, dtype), device=self.device)

    def arange(self, count: int) -> Tensor:
        return torch.arange(count, device=self.device)

    def stack(self, arrays: Sequence[Tensor]) -> Tensor:
        return torch.stack(tuple(arrays)).contiguous()

    def take(self, array: Tensor, rows: Tensor) -> Tensor:
        return array[rows]

    def bounds(self, array: Any) -> list[int]:
        if not isinstance(array, Tensor):
            return super().bounds(array)
        return torch.stack(array.aminmax()).tolist()

    def uniform(self, stream: tuple[int, int, int], start: int, shape: tuple[int, ...]) -> Tensor:
        out = torch.empty(shape, dtype=torch.float32, device=self.device)
        return elementwise.fill_uniform(out, stream, start)

    def read_only(self, array: Tensor) -> Tensor:
        return array.clone()  # A tensor cannot be locked, so what is lent is a copy.

    def scan(self, cell: Cell, directions: Sequence[Weights], backward: bool) -> Scan:
        return GpuScan(cell, directions)

    def affine(self, weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
        return in_own_type(lambda a: a @ weight if bias is None else torch.addmm(bias, a, weight))

    def update(self, rule: Callable, arrays: Sequence[Tensor], numbers: Sequence[float]) -> None:
        elementwise.update(rule, arrays, numbers)

    def softmax(self, logits: Tensor, scale: Tensor) -> Tensor:
        wide = logits.float()
        log_totals = wide.logsumexp(1)
        logits.copy_(wide.softmax(1).mul_(scale[:, None]))
        return log_totals

    def sum_rows(self, rows: Tensor, ids: Tensor, count: int) -> Tensor:
        if count == 1:
            return rows.sum(0, keepdim=True)
        # Unlike `index_add_`, this adds in a fixed order, so that a run can be repeated.
        sums = torch.ops.aten.embedding_dense_backward(rows.float(), ids, count, -1, False)
        return sums.to(rows.dtype)

    def sum_squares(self, arrays: Sequence[Tensor]) -> float:
        return float(torch.nn.utils.get_total_norm([array.float() for array in arrays])) ** 2
