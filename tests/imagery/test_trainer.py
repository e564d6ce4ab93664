import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import jaccard_score

from groundlink.core.errors import ModelError, UsageError
from groundlink.imagery.networks.base import Output, as_input
from groundlink.imagery.tiles import Tile
from groundlink.imagery.training import sampling, trainer
from groundlink.imagery.training.losses import LOSSES, lovasz_softmax
from groundlink.imagery.training.sampling import Sampler
from groundlink.imagery.training.settings import RECIPES, TrainingSettings, settle
from groundlink.imagery.training.strategy import Strategy
from groundlink.media.masks import IGNORE
from tests.imagery.squares import squares

TINY = TrainingSettings("unet", batch=4, crop=32, pretrained=False, device="cpu")


def right_on_buildings(network, tiles):
    before, after, masks = (
        np.stack([getattr(tile, part) for tile in tiles]) for part in ("before", "after", "mask")
    )
    with torch.no_grad():
        predicted = network(as_input(before), as_input(after)).damage.argmax(1).numpy()
    return (predicted == masks)[(masks > 0) | (predicted > 0)].mean()


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_learns(recipe):
    rate = 0.1 if recipe == "wd-cd" else 0.01
    settings = replace(TINY, recipe=recipe, steps=60, learning_rate=rate)
    trained = trainer.train(settings, 3, squares(8), [])
    assert trained.steps == 60
    assert right_on_buildings(trained.network, squares(4, seed=2)) > 0.7


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize(("at", "presses", "steps"), [(2, 1, 3), (3, 1, 3), (2, 2, 5)])
def test_an_interrupted_run_ends_with_the_weights_of_an_unbroken_one(
    tmp_path, monkeypatch, at, presses, steps
):
    settings, tiles, calls = replace(TINY, steps=3), squares(4), []
    whole = trainer.train(settings, 3, tiles, [])

    def after_the_weights_have_moved(strategy):
        calls.append(1)
        for _ in range(presses * (len(calls) == at)):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Strategy, "after_step", after_the_weights_have_moved)
    with pytest.raises(KeyboardInterrupt):
        trainer.train(settings, 3, tiles, [], checkpoint=tmp_path / "run.pt")
    resumed = trainer.train(settings, 3, tiles, [], checkpoint=tmp_path / "run.pt")
    assert len(calls) == steps
    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict())


def test_a_budget_of_minutes_ends_the_run():
    trained = trainer.train(replace(TINY, minutes=1e-6, steps=1000), 3, squares(2), [])
    assert trained.steps == 1


def test_the_best_validated_weights_are_kept(monkeypatch):
    step, steps = trainer._step, []

    def spoilt_at_the_end(strategy, *arguments):
        step(strategy, *arguments)
        steps.append(1)
        if len(steps) == 4:
            strategy.network.classifier.bias.data[0] = 1000

    monkeypatch.setattr(trainer, "_step", spoilt_at_the_end)
    truth = np.ones((64, 64), np.uint8)
    validation = [replace(tile, mask=truth) for tile in squares(1)]
    trained = trainer.train(replace(TINY, recipe="bright", steps=4), 3, squares(2), validation)
    assert len(steps) == 4 and trained.network.classifier.bias[0] < 1


def test_with_one_class_a_validation_is_marked_down_for_false_alarms():
    careful, eager = np.array([[9900, 0], [50, 50]]), np.array([[9750, 150], [0, 100]])
    assert trainer.merit(careful) == pytest.approx(2 / 3 + (9900 / 9950 + 1 / 2) / 2)
    assert trainer.merit(careful) > trainer.merit(eager)


def test_a_damaged_checkpoint_is_named(tmp_path):
    (tmp_path / "run.pt").write_bytes(b"rot")
    with pytest.raises(ModelError, match=r"run\.pt.*Delete it"):
        trainer.train(replace(TINY, steps=1), 3, squares(1), [], checkpoint=tmp_path / "run.pt")


def test_poly_decay_has_wd_cds_power():
    assert trainer.learning_rate(RECIPES["wd-cd"], 0.5) == pytest.approx(0.01 * 0.5**0.9)


def test_lovasz_of_certain_predictions_is_one_minus_the_mean_iou():
    truth, predicted = torch.randint(4, (2, 2, 9, 9), generator=torch.Generator().manual_seed(0))
    logits = 50.0 * torch.nn.functional.one_hot(predicted).permute(0, 3, 1, 2)
    iou = jaccard_score(truth.flatten(), predicted.flatten(), average="macro")
    assert float(lovasz_softmax(logits, truth)) == pytest.approx(1 - iou, abs=1e-5)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("unknown_rows", [4, 8])
def test_unknown_pixels_teach_nothing(name, unknown_rows):
    damage, buildings = (torch.randn(2, width, 8, 8, requires_grad=True) for width in (3, 2))
    masks = torch.randint(3, (2, 8, 8))
    masks[:, :unknown_rows] = IGNORE
    loss = LOSSES[name](Output(damage, damage, buildings), masks)
    loss.backward()
    assert loss.isfinite()
    for logits in (damage, buildings):
        assert not logits.grad[:, :, :unknown_rows].any()
        assert logits.grad.any() == (unknown_rows < 8)


@pytest.mark.parametrize("crop", [32, 96])
@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_a_crop_stays_on_its_mask(recipe, crop):
    crops = Sampler(squares(3), 3, replace(recipe, batch=16, crop=crop), seed=0).crops(0)
    bright, known = crops.before.mean(-1) > 125, crops.masks != IGNORE
    assert (bright == (crops.masks > 0))[known].mean() > 0.98
    assert known.all() if crop == 32 else not known.all()


def test_balancing_shows_a_rare_class_more_often():
    mask = np.zeros((512, 512), np.uint8)
    mask[:128], mask[400:412, 400:412] = 1, 2
    pixels = np.zeros((512, 512, 3), np.uint8)
    tiles = [Tile("a", None, pixels, pixels, mask)]

    def crops_with_it(balance):
        recipe = replace(RECIPES["quick"], batch=400, crop=32, balance=balance)
        return (Sampler(tiles, 3, recipe, seed=0).crops(0).masks == 2).any((1, 2)).sum()

    shares = Sampler(tiles, 3, RECIPES["quick"], seed=0).shares()
    assert shares == pytest.approx(np.bincount(mask.ravel()) / mask.size)
    assert crops_with_it(True) > 3 * max(crops_with_it(False), 1)


def test_a_set_too_large_for_memory_is_seen_whole_through_a_small_pool(monkeypatch):
    monkeypatch.setattr(sampling, "_POOL_PIXELS", 3 * 64 * 64)
    sampler, seen = Sampler(squares(10), 3, replace(RECIPES["quick"], crop=32), seed=0), set()
    for step in range(6):
        sampler.crops(step)
        assert len(sampler._held) == 3
        seen |= set(sampler._held)
    assert seen == set(range(10))


def test_the_pool_keeps_its_budget_among_tiles_of_mixed_sizes(monkeypatch):
    monkeypatch.setattr(sampling, "_POOL_PIXELS", 2 * 256 * 256)
    tiles = squares(6) + squares(6, side=256)
    for seed in range(6):
        sampler = Sampler(tiles, 3, RECIPES["quick"], seed)
        sampler.crops(3)
        assert sum(held.tile.mask.size for held in sampler._held.values()) < 3 * 256 * 256


@pytest.mark.parametrize(
    "wrong",
    [
        {"minutes": 0},
        {"minutes": float("nan")},
        {"crop": 100},
        {"batch": 1},
        {"seed": -1},
        {"minutes": 10**400},
        {"learning_rate": 10**400},
        {"batch": 4096, "crop": 4096},
        {"recipe": 0},
    ],
)
def test_an_impossible_setting_is_named(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        settle(TrainingSettings(**wrong))
