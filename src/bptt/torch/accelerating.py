"""Swap the recurrent layers of a model that already exists."""

import warnings
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils.parametrize import type_before_parametrizations

from bptt.torch.modules import GRU, LSTM, RNN, Stack

Model = TypeVar("Model", bound=nn.Module)
OURS: dict[type, Any] = {nn.RNN: RNN, nn.GRU: GRU, nn.LSTM: LSTM}


def accelerate(model: Model) -> Model:
    """Make each `torch.nn.RNN`, `GRU` and `LSTM` in `model` one of ours, and return `model`.

    Only a layer's class changes, so its parameters, hooks, parametrizations and any optimiser
    that holds them carry on. A layer that cannot be swapped is left, with a warning.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}.")
    for name, layer in model.named_modules():
        if not isinstance(layer, nn.RNNBase) or isinstance(layer, Stack):
            continue
        plain, present = type_before_parametrizations(layer), type(layer)
        if plain not in OURS or layer.proj_size:
            reason = "it has proj_size" if layer.proj_size else f"{plain.__name__} is a subclass"
            warnings.warn(f"{name or 'The layer'} is left as it is: {reason}.", stacklevel=2)
        elif present is plain:
            layer.__class__ = OURS[plain]
        else:  # Parametrizations live in a class that PyTorch made on top of the plain one.
            layer.__class__ = type(present.__name__, (OURS[plain],), dict(vars(present)))
    return model
