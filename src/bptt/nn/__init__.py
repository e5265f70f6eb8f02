"""The parts of a network. Each has a forward pass, then its hand-derived backward pass."""

from bptt.nn.dense import Dense
from bptt.nn.dropout import Noise
from bptt.nn.embedding_sum import EmbeddingSum
from bptt.nn.linear import Embedding, Linear
from bptt.nn.losses import absolute_error, cross_entropy, squared_error
from bptt.nn.module import Gradients, Module
from bptt.nn.pooling import Pooling
from bptt.nn.recurrent import GRU, LSTM, RNN, Recurrent, Tape

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Dense",
    "Embedding",
    "EmbeddingSum",
    "Gradients",
    "Linear",
    "Module",
    "Noise",
    "Pooling",
    "Recurrent",
    "Tape",
    "absolute_error",
    "cross_entropy",
    "squared_error",
]
