from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from groundlink.core.metrics import classification_scores, retrieval_scores

LEVELS = ("0", "1", "2")


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 10_000), st.integers(2, 40))
def test_retrieval_scores_agree_with_scikit_learn(seed, candidates):
    random = np.random.default_rng(seed)
    scores, relevant = random.random((6, candidates)), random.random((6, candidates)) < 0.3
    relevant[0, 0], relevant[1] = True, False
    ours, answerable = retrieval_scores(scores, relevant), relevant.any(axis=1)
    scores, relevant = scores[answerable], relevant[answerable]
    precisions = list(map(metrics.average_precision_score, relevant, scores))
    assert ours["queries"] == len(scores)
    assert ours["ndcg@10"] == pytest.approx(metrics.ndcg_score(relevant, scores, k=10))
    assert ours["map"] == pytest.approx(np.mean(precisions))
    assert ours["hit@1"] == relevant[np.arange(len(scores)), scores.argmax(axis=1)].mean()


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=5))
def test_ties_score_the_mean_over_their_orders(candidates):
    scores, relevant = map(np.array, zip(*[(9, False)] * 3, *candidates, (1, True), strict=True))
    nudges = np.array([(0, 1, 2, *order) for order in permutations(range(len(scores) - 3))]) / 10
    untied = retrieval_scores(scores + nudges, np.tile(relevant, (len(nudges), 1)))
    assert retrieval_scores(scores[None], relevant[None]) == pytest.approx(untied | {"queries": 1})


def test_tied_scores_gain_nothing_from_the_order_of_candidates():
    relevant = np.arange(1000)[None] < 10
    assert retrieval_scores(np.zeros((1, 1000)), relevant)["ndcg@10"] < 0.3


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(LEVELS), st.sampled_from(LEVELS)), max_size=30))
def test_classification_scores_agree_with_scikit_learn(pairs):
    truth, predicted = zip(("0", "2"), *pairs, strict=True)
    ours = classification_scores(truth, predicted, LEVELS)
    kappa = metrics.cohen_kappa_score(truth, predicted, labels=LEVELS, weights="quadratic")
    assert ours["macro_f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert ours["qwk"] == pytest.approx(kappa)
    assert ours["mae"] == pytest.approx(np.abs(np.int64(truth) - np.int64(predicted)).mean())


def test_undefined_figures_are_none():
    one_class = classification_scores(["1"], ["1"], LEVELS)
    assert (one_class["macro_f1"], one_class["qwk"]) == (1, None)
    assert classification_scores([], [], LEVELS)["macro_f1"] is None
    assert retrieval_scores(np.ones((2, 3)), np.zeros((2, 3), bool))["map"] is None
