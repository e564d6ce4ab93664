"""The change methods on arrays, and the parts that they share."""

from itertools import product

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import metrics

from groundlink.imagery.change import detection, learning, radar
from groundlink.imagery.change.decisions import graph_cut
from groundlink.imagery.change.images import Images
from groundlink.imagery.change.methods import DEFAULT_METHOD, METHODS
from groundlink.imagery.change.regions import Regions
from groundlink.imagery.change.scores import change_scores
from groundlink.imagery.fill import black_border
from groundlink.imagery.scenes.pairs import PairWindow
from tests.imagery.fields import f1, flooded_fields


def detect(before, after, method=DEFAULT_METHOD, valid=None):
    valid = np.ones(before.shape[:2], bool) if valid is None else valid
    planes = detection.reduce(PairWindow(before, after, valid), valid.shape[::-1])
    return detection.detect(Images.filled(*planes, detail=0.1), detection.detector(method))


@pytest.mark.parametrize("method", METHODS)
def test_every_method_ranks_a_flood_above_the_rest_and_spares_nodata(method):
    optical, echoes, flood = flooded_fields()
    valid = np.ones_like(flood)
    valid[:, -20:] = False
    difference, changed = detect(optical, echoes, method, valid)
    assert 0 <= difference.min() <= difference.max() <= 1
    assert metrics.roc_auc_score(flood[valid], difference[valid]) > 0.75
    assert changed[flood].mean() > changed[valid & ~flood].mean()
    assert not changed[~valid].any()


@pytest.mark.parametrize("method", METHODS)
def test_equal_or_relit_images_have_no_change(method):
    optical, *_ = flooded_fields()
    relit = (255 * (optical / 255) ** 0.7 * (1.3, 1.0, 0.8)).clip(0, 255).astype(np.uint8)
    for after in (optical, relit):
        assert not detect(optical, after, method).changed.any()


@pytest.mark.parametrize("share", [0.03, 0.2])
def test_the_default_outlines_a_flood_whichever_sensor_is_first(share):
    optical, echoes, flood = flooded_fields(share=share)
    assert f1(detect(optical, echoes).changed, flood) > 0.85
    assert f1(detect(echoes, optical).changed, flood) > 0.85


def test_the_default_does_not_split_noise():
    optical, echoes, _ = flooded_fields(share=0)
    light = np.linspace(0.7, 0.85, optical.shape[1])[:, None]
    noise = np.random.default_rng(0).normal(0, 6, optical.shape)
    for after in (echoes, (optical * light + noise).clip(0, 255).astype(np.uint8)):
        assert detect(optical, after).changed.mean() < 0.01


def test_a_small_change_in_an_otherwise_equal_image_is_found():
    optical, *_ = flooded_fields()
    after, spot = optical.copy(), np.zeros(optical.shape[:2], bool)
    spot[60:70, 60:70] = True
    after[spot] = 255
    assert f1(detect(optical, after).changed, spot) > 0.7


@pytest.mark.parametrize("noise", [0, 2])
def test_something_new_on_plain_ground_is_no_change_of_light(noise):
    plain = np.random.default_rng(0).normal(90, noise, (96, 96, 3)).astype(np.uint8)
    after, spot = plain.copy(), np.zeros((96, 96), bool)
    spot[30:50, 30:50] = True
    after[spot] = 230
    assert f1(detect(plain, after).changed, spot) > 0.7


def test_only_speckled_radar_has_its_logarithm_taken():
    optical, echoes, flood = flooded_fields()
    grey = optical[..., [1, 1, 1]]
    before, after = (image.astype(np.float32) / 255 for image in (grey, echoes))
    once = radar.logarithmic(Images(before, after, np.ones_like(flood)))
    assert once.before is before
    np.testing.assert_allclose(once.after, np.log1p(echoes, dtype=float) / np.log(256), atol=1e-5)
    assert radar.logarithmic(once).after is once.after


@pytest.mark.parametrize(("clears_each_epoch", "summed"), [(True, 3), (False, 6)])
def test_training_sums_its_gradients_as_the_authors_did(clears_each_epoch, summed):
    network = torch.nn.Linear(1, 1)
    learning.train(
        network, lambda _: network.bias.sum(), 6, 2, 2, clears_each_epoch=clears_each_epoch
    )
    assert network.bias.grad == summed


@pytest.mark.parametrize("method", METHODS)
def test_a_blank_image_gives_a_finite_difference(method):
    optical = flooded_fields(side=48)[0]
    assert np.isfinite(detect(np.full_like(optical, 90), optical, method).difference).all()


def test_a_black_collar_is_fill_but_black_water_is_data():
    image = np.full((80, 80, 3), 100, np.uint8)
    cv2.fillConvexPoly(image, np.array([[0, 0], [30, 0], [0, 30]]), (0, 0, 0))
    image[40:, 30:60] = 0
    valid = detection.without_fill(PairWindow(image, image, np.ones((80, 80), bool))).valid
    assert not valid[:12, :12].any()
    assert valid[40:].all()


def test_the_ringing_of_a_jpegs_black_border_is_fill_too():
    image, inside = flooded_fields(side=200)[0], np.zeros((200, 200), np.uint8)
    cv2.fillConvexPoly(inside, np.array([[50, 0], [199, 50], [150, 199], [0, 150]]), 1)
    saved = cv2.imencode(".jpg", image * inside[..., None], [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    fill = black_border(cv2.imdecode(saved, cv2.IMREAD_COLOR))
    assert fill[inside == 0].mean() > 0.98 and fill[inside == 1].mean() < 0.15


def test_region_statistics_read_only_valid_pixels():
    image = np.random.default_rng(0).random((40, 40, 3), np.float32)
    valid = np.ones((40, 40), bool)
    valid[:, :15] = False
    regions = Regions.draw(image, Images(image, image, valid), 20)
    grid = regions.paint(np.arange(1, len(regions) + 1))
    members = [image[grid == label] for label in range(1, len(regions) + 1)]
    for found, measure in zip(regions.statistics(image), (np.mean, np.var, np.median), strict=True):
        wanted = np.array([measure(pixels, axis=0) for pixels in members])
        np.testing.assert_allclose(found, wanted / wanted.max(axis=0), atol=1e-4)
    assert regions.sizes.sum() == valid.sum()


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 10_000))
def test_the_graph_cut_has_the_least_cost(seed):
    random = np.random.default_rng(seed)
    unchanged, changed = random.normal(size=(2, 6))
    links = np.triu(random.random((6, 6)) * (random.random((6, 6)) < 0.4), 1)

    def cost(labels):
        labels = np.array(labels)
        return np.where(labels, changed, unchanged).sum() + links[labels[:, None] != labels].sum()

    found = graph_cut(unchanged, changed, sparse.coo_array(links + links.T))
    assert cost(found) == pytest.approx(min(map(cost, product((0, 1), repeat=6))), abs=1e-3)


def test_scores_agree_with_scikit_learn_and_are_undefined_without_change():
    truth, guess = np.random.default_rng(0).random((2, 200)) < 0.3
    scores = change_scores(metrics.confusion_matrix(truth, guess))
    assert scores.f1 == pytest.approx(metrics.f1_score(truth, guess))
    assert scores.iou == pytest.approx(metrics.jaccard_score(truth, guess))
    assert scores.kappa == pytest.approx(metrics.cohen_kappa_score(truth, guess))
    assert scores.oa == pytest.approx(metrics.accuracy_score(truth, guess))
    empty = change_scores(np.array([[9, 0], [0, 0]]))
    assert (empty.oa, empty.f1, empty.kappa) == (1, None, None)
