import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from bptt import SequenceClassifier, SequenceRegressor, SequenceTagger

QUICK = {"members": 1, "steps": 30, "hidden": 16, "random_state": 0}
NOT_APPLICABLE = {
    "check_sample_weight_equivalence_on_dense_data": (
        "repeating a case changes the random batches, so the models agree only in distribution"
    ),
}


@parametrize_with_checks(
    [
        SequenceClassifier(**QUICK),
        SequenceRegressor(**QUICK | {"members": 3, "steps": 60, "hidden": 32}),
    ],
    expected_failed_checks=lambda _: NOT_APPLICABLE,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def ramps(count=60):
    rng = np.random.default_rng(0)
    slopes = np.resize([-1.0, 1.0], count)
    return slopes[:, None] * np.linspace(-1, 1, 12) + 0.2 * rng.normal(size=(count, 12)), slopes


def test_a_pipeline_passes_tables_and_weights():
    X, y = ramps()
    pipeline = make_pipeline(StandardScaler(), SequenceClassifier(**QUICK))
    pipeline.fit(X, y, sequenceclassifier__sample_weight=np.ones(len(y)))
    assert pipeline.score(X, y) == 1


def test_a_pipeline_passes_a_column_of_texts():
    table = pd.DataFrame({"body": ["so good", "so bad"] * 10, "other": 0})
    pick = FunctionTransformer(lambda table: table[["body"]])
    pipeline = make_pipeline(pick, SequenceClassifier(**QUICK)).fit(table, [1, 0] * 10)
    assert pipeline.predict(table[:2]).tolist() == [1, 0]


def test_cross_validation_takes_ragged_lists():
    X, y = ramps()
    ragged = [case[: 8 + i % 5, None] for i, case in enumerate(X)]
    assert cross_val_score(SequenceRegressor(**QUICK), ragged, y, cv=2).min() > 0.7
    tags = [(case[:, 0] > 0).tolist() for case in ragged]
    assert cross_val_score(SequenceTagger(**QUICK), ragged, tags, cv=2).min() > 0.9


def test_a_grid_search_in_two_processes_equals_one_in_one():
    X, y = ramps()
    model, grid = SequenceClassifier(**QUICK), {"steps": [1, 30]}
    found = [
        GridSearchCV(model, grid, cv=2, n_jobs=jobs, scoring="neg_log_loss").fit(X[..., None], y)
        for jobs in (2, 1)
    ]
    assert found[0].best_params_ == {"steps": 30}
    assert found[0].best_score_ == pytest.approx(found[1].best_score_, rel=1e-3)


def test_a_tagger_clones_and_pickles():
    model = SequenceTagger(**QUICK).fit([["a", "b"]], [["X", "Y"]])
    assert pickle.loads(pickle.dumps(model)).predict([["a", "b"]]) == [["X", "Y"]]
    assert clone(model).get_params() == model.get_params()
    assert not hasattr(clone(model), "classes_")
