"""The forecast job. `model.py` holds the whole path from a window to its forecast."""

from bptt.jobs.forecast.forecaster import Forecaster

__all__ = ["Forecaster"]
