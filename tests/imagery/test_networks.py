import subprocess
import sys

import huggingface_hub.constants
import pytest
import timm
import torch
from torch.nn import functional

from groundlink.core.errors import ModelError, UsageError
from groundlink.encoders.published import BACKBONES
from groundlink.imagery.networks import backbones
from groundlink.imagery.networks.backbones import Swin
from groundlink.imagery.networks.base import as_input
from groundlink.imagery.networks.ddlnet import _stretch
from groundlink.imagery.networks.registry import build_network, describe_networks, list_networks

CLASSES = 3
# Millions of the authors' parameters that ours lack, as docs/damage-networks.md explains.
LEFT_OUT = {
    "deeplabv3plus": 2.05,
    "siamcrnn": 1.03,
    "damageformer": 1.54,
    "ddlnet": 1.11,
    "bit": 0.51,
    "changeformer": 0.04,
    "cd-lamba": 8.46,
}


def pairs(count):
    """Ground (0), and roofs that stand (1) or are gone (2). Neither date alone tells all three."""
    cells = torch.randint(CLASSES, (count, 1, 2, 2)).float()
    truth = functional.interpolate(cells, scale_factor=16)
    before, after = 0.2 * torch.randn(2, count, 3, 32, 32) - 1
    return before + 2 * (truth > 0), after + 2 * (truth == 1), truth[:, 0].long()


def worst_recall(network, before, after, truth):
    with torch.no_grad():
        found = network.eval()(before, after).damage.argmax(1)
    return min((found[truth == label] == label).float().mean() for label in range(CLASSES))


@pytest.mark.parametrize("name", list_networks())
def test_every_network_learns_to_grade_unseen_pairs(name):
    torch.manual_seed(0)
    unseen = pairs(16)
    network = build_network(name, CLASSES, pretrained=False)
    assert worst_recall(network, *unseen) < 0.4
    optimiser = torch.optim.Adam(network.parameters(), 3e-3, fused=True)
    for _ in range(20):
        network.train()
        for _ in range(10):
            before, after, truth = pairs(4)
            optimiser.zero_grad()
            functional.cross_entropy(network(before, after).damage, truth).backward()
            optimiser.step()
        if (recall := worst_recall(network, *unseen)) > 0.75:
            break
    assert recall > 0.75


@pytest.mark.parametrize("name", list_networks())
def test_every_network_keeps_the_interface(name):
    torch.manual_seed(0)
    network = build_network(name, CLASSES, pretrained=False)
    before, after = torch.randn(2, 2, 3, 32, 64)
    output = network(before, after)
    assert output.damage.shape == (2, CLASSES, 32, 64)
    assert output.buildings is None or output.buildings.shape == (2, 2, 32, 64)
    output.features.retain_grad()
    sum(part.mean() for part in (output.damage, output.buildings) if part is not None).backward()
    assert output.features.grad.abs().sum() > 0
    assert all(weights.grad.isfinite().all() for weights in network.parameters())

    with torch.no_grad():
        together = network.eval()(before, after).damage
        alone = network(before[1:], after[1:]).damage
        with torch.autocast("cpu", torch.bfloat16):
            halved = network(before[1:], after[1:]).damage
    torch.testing.assert_close(alone, together[1:], atol=1e-4, rtol=1e-4)
    assert (halved - alone).abs().mean() < 0.1 * alone.abs().mean()


@pytest.fixture(scope="module")
def described():
    return {network.name: network for network in describe_networks()}


def test_paper_sizes_have_their_authors_parameter_counts(described):
    for network in described.values():
        assert network.small <= network.paper
        if network.published:
            kept = network.published - LEFT_OUT.get(network.name, 0)
            assert network.paper == pytest.approx(kept, abs=0.01), network.name


@pytest.mark.parametrize("name", list_networks())
def test_weights_that_cannot_be_fetched_are_an_error(name, described, monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    if "from random weights" in described[name].summary:
        build_network(name, CLASSES)
    else:
        with pytest.raises(ModelError, match="groundlink models fetch"):
            build_network(name, CLASSES)


def test_ddlnet_folds_pooling_into_its_filters():
    for side, length in [(7, 1), (14, 9), (14, 14), (7, 40)]:
        waves, values = torch.randn(16, side), torch.randn(3, length)
        expected = functional.adaptive_avg_pool1d(values, side) @ waves.T
        torch.testing.assert_close(values @ _stretch(waves, length).T, expected)


def test_swin_takes_timms_weights(monkeypatch):
    torch.manual_seed(0)
    theirs = timm.create_model(
        "swin_tiny_patch4_window7_224", features_only=True, out_indices=(0, 1), img_size=112
    )
    monkeypatch.setattr(backbones, "timm_backbone", lambda *_: theirs)
    image = torch.randn(1, 3, 112, 112)  # Whole windows, on which the two libraries agree.
    with torch.no_grad():
        found, expected = Swin((2, 2), pretrained=True).eval()(image), theirs.eval()(image)
    torch.testing.assert_close(found[1], expected[1].permute(0, 3, 1, 2), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("asked", [("vgg", 4, "small"), ("unet", 4, "huge"), ("unet", 1, "small")])
def test_a_network_that_does_not_exist_is_refused(asked):
    with pytest.raises(UsageError):
        build_network(*asked)


def test_listing_imports_no_torch():
    script = (
        "import sys; from groundlink.imagery.networks.registry import list_networks; "
        "list_networks(); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_inputs_are_standardised_as_each_backbone_was_trained(backbone):
    trained = timm.get_pretrained_cfg(BACKBONES[backbone].repository.removeprefix("timm/"))
    white = as_input(torch.full((1, 1, 1, 3), 255)).flatten()
    torch.testing.assert_close(white, (1 - torch.tensor(trained.mean)) / torch.tensor(trained.std))
