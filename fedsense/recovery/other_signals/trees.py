"""Boosted trees for what the linear correction leaves. Only a server loads them."""

from collections.abc import Callable

import lightgbm
import numpy as np

from fedsense.arrays import Floats

# Chosen on the validation months of Beijing Multi-Site. One thread keeps results repeatable.
_SETTINGS = {
    "objective": "huber",
    "alpha": 1.0,  # in typical errors
    "learning_rate": 0.17,
    "num_leaves": 48,
    "min_data_in_leaf": 30,
    "max_bin": 63,
    "feature_fraction": 0.4,
    "lambda_l2": 5.0,
    "num_threads": 1,
    "force_col_wise": True,
    "verbose": -1,
}
_TREES = 120


def fit_trees(features: Floats, errors: Floats, weights: Floats) -> Callable[[Floats], Floats]:
    """A function from `features` (cells, features) to the error. The first is the station."""
    typical = float(np.median(np.abs(errors))) + 0.05 * float(np.abs(errors).mean()) + 1e-12
    rows = lightgbm.Dataset(features, errors / typical, weight=weights, categorical_feature=[0])
    booster = lightgbm.train(_SETTINGS, rows, _TREES)
    return lambda features: typical * np.asarray(booster.predict(features, num_threads=1))
