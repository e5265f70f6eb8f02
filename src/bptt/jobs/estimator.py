"""The jobs that are scikit-learn estimators."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bptt.jobs.job import Job


class Estimator(Job, BaseEstimator):
    @abstractmethod
    def predictions(self, data: Any) -> tuple[Sequence[str], Iterable[Sequence[Any]]]:
        """What `bptt predict` prints for the data that `read` gave: a header, and rows."""

    def _check_fitted(self) -> None:
        check_is_fitted(self, "history_")
