"""Score the classifier, regressor and tagger with default settings, beside simple peers.

MiniRocket's column is filled if sktime is installed.
"""

import argparse
import time
from collections import Counter, defaultdict
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV, RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bptt

ALPHAS = np.logspace(-3, 3, 10)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def fitted(job, train, test, seeds):
    """Each seed's scores, and the mean seconds of a fit."""
    scores, seconds = [], []
    for seed in range(seeds):
        start = time.perf_counter()
        model = job(random_state=seed).fit(*train)
        seconds.append(time.perf_counter() - start)
        scores.append(model.evaluate(test))
    return scores, f"{np.mean(seconds):.1f}"


def mean(scores, key):
    return np.mean([own[key] for own in scores])


def minirocket(train, test, head):
    """Its predictions, or None. Cases are padded with zeros to one length."""
    if not find_spec("sktime"):
        return None
    from sktime.transformations.rocket import MiniRocketMultivariate

    longest = max(map(len, train[0] + test[0]))
    seen, unseen = (
        np.nan_to_num([np.pad(case, ((0, longest - len(case)), (0, 0))).T for case in cases])
        for cases in (train[0], test[0])
    )
    features = MiniRocketMultivariate(random_state=0).fit(seen)
    model = make_pipeline(StandardScaler(with_mean=False), head)
    model.fit(features.transform(seen).to_numpy(), train[1])
    return model.predict(features.transform(unseen).to_numpy())


def archive_split(job, path):
    parts = (job().read([str(path).replace("_TRAIN", part)]) for part in ("_TRAIN", "_TEST"))
    return path.stem.removesuffix("_TRAIN"), *[(part.cases, part.labels) for part in parts]


def percent(share):
    return "" if np.isnan(share) else f"{100 * share:.1f}"


def classify(paths, seeds):
    header("Test accuracy, %", "Majority", "MiniRocket", "bptt", "Fit, s")
    table = []
    for path in paths:
        name, train, test = archive_split(bptt.SequenceClassifier, path)
        scores, seconds = fitted(bptt.SequenceClassifier, train, test, seeds)
        guess = minirocket(train, test, RidgeClassifierCV(ALPHAS))
        peer = np.nan if guess is None else np.mean(guess == test[1])
        table.append([mean(scores, "majority_accuracy"), peer, mean(scores, "accuracy")])
        row(name, *map(percent, table[-1]), seconds)
    row("Mean", *map(percent, np.mean(table, axis=0)), "")


def regress(paths, seeds):
    header("Test RMSE", "Training mean", "MiniRocket", "bptt", "Fit, s")
    for path in paths:
        name, train, test = archive_split(bptt.SequenceRegressor, path)
        scores, seconds = fitted(bptt.SequenceRegressor, train, test, seeds)
        guess = minirocket(train, test, RidgeCV(ALPHAS))
        peer = "" if guess is None else f"{np.mean((guess - test[1]) ** 2) ** 0.5:.3g}"
        row(name, f"{mean(scores, 'mean_rmse'):.3g}", peer, f"{mean(scores, 'rmse'):.3g}", seconds)


def texts(path, seeds):
    data = bptt.SequenceClassifier().read([path])
    X, y = zip(*dict.fromkeys(zip(data.cases, data.labels, strict=True)), strict=True)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
    grams = TfidfVectorizer(analyzer="char", ngram_range=(2, 5), sublinear_tf=True)
    peer = make_pipeline(grams, LogisticRegression(C=100)).fit(X, y).score(X_test, y_test)
    scores, seconds = fitted(bptt.SequenceClassifier, (X, y), (X_test, y_test), seeds)
    header("Test accuracy, %", "Majority", "Character tf-idf", "bptt", "Fit, s")
    shares = mean(scores, "majority_accuracy"), peer, mean(scores, "accuracy")
    row(path.name, *map(percent, shares), seconds)


def tag(folder, seeds):
    parts = [
        bptt.SequenceTagger().read([folder / f"en_partut-ud-{part}.conllu"])
        for part in ("train", "test")
    ]
    train, test = ((part.sequences, part.tags) for part in parts)
    scores, seconds = fitted(bptt.SequenceTagger, train, test, seeds)
    seen = defaultdict(Counter)
    for word, own in zip(*map(np.concatenate, train), strict=True):
        seen[word][own] += 1
    usual = {word: counts.most_common(1)[0][0] for word, counts in seen.items()}
    words, tags = map(np.concatenate, test)
    peer = np.mean(tags == [usual.get(word, scores[0]["majority"]) for word in words])
    header("Test accuracy, %", "Majority", "Each word's commonest tag", "bptt", "Fit, s")
    shares = mean(scores, "majority_accuracy"), peer, mean(scores, "accuracy")
    row("en_partut", *map(percent, shares), seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds the folders classify/ and tag/")
    more = {"type": Path, "nargs": "+", "default": [], "metavar": "NAME_TRAIN.ts"}
    parser.add_argument("--classify", help="more sets, each beside its NAME_TEST.ts", **more)
    parser.add_argument("--regress", **more)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    archive = sorted((options.data / "classify").glob("*_TRAIN.ts"))
    classify(archive + options.classify, options.seeds)
    texts(options.data / "classify" / "sms.tsv", options.seeds)
    tag(options.data / "tag", options.seeds)
    if options.regress:
        regress(options.regress, options.seeds)
