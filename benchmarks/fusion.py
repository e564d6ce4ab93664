"""One 4T-MCT epoch at DisasterScope's size, beside a plain loop with the same loss.

    python benchmarks/fusion.py [--setting siav|siavt] [--device cpu|cuda] [--epochs N]

The features are GENERATED, at the paper's widths, and every bundle has every modality, which
leaves no repeated mask to skip. The plain loop runs torch's own Transformer layers once for each
condition. All else is the same on both sides: the weights, the loss, the teachers' logits
(computed once), the fused optimiser and the batches. It needs only torch and NumPy.
"""

import argparse
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # Runs without being installed.

from groundlink.fusion.distillation import TEACHERS, condition_masks, objective, route
from groundlink.fusion.inputs import Batch, Examples, Inputs
from groundlink.fusion.mct import MultiCondition
from groundlink.fusion.settings import settings_for
from groundlink.fusion.training import Trainer, fit, in_batches

BUNDLES, CLASSES = 8162, 9
WIDTHS = {"siav": [1536, 768, 768, 768], "siavt": [1536, 768, 768, 768, 768]}
TOLERANCE = 1e-4
REPLAY_TOLERANCE = 1e-3  # Over 30 steps, in which a GPU's order of addition is not fixed.


class PlainLoop(MultiCondition):
    def loss(self, batch):
        masks, logits = condition_masks(batch.inputs.mask), []
        for condition, mask in enumerate(masks):
            logits.append(self.gamma.new_zeros(len(mask), self.classes))
            if not (left := mask.any(dim=1)).any():
                continue
            inputs = batch.inputs.keeping(mask)
            inputs = inputs if left.all() else inputs[left]
            tokens = self.project(inputs)
            logits[-1][left] = self.classifier(self.fuse(tokens, inputs.mask))
            if condition == 0:
                unimodal = torch.stack([f(tokens[:, m]) for m, f in enumerate(self.auxiliary)])
        active, settings = masks[..., :TEACHERS], self.settings
        routed = route(self.training_logits[batch.rows], active, self.reliability, settings.rho_min)
        taught = active.any(dim=2)
        return objective(torch.stack(logits), masks, routed, taught, unimodal, batch, settings)


def generate(bundles, widths, absent=0.0):
    targets = torch.arange(bundles) % CLASSES
    vectors = [0.05 * torch.randn(CLASSES, w)[targets] + torch.randn(bundles, w) for w in widths]
    mask = torch.rand(bundles, len(widths)) >= absent
    mask[~mask.any(dim=1), -1] = True
    return Examples(Inputs(vectors, mask), targets)


def on_device(examples, device):
    inputs = Inputs(
        [v.to(device) for v in examples.inputs.vectors], examples.inputs.mask.to(device)
    )
    return Examples(inputs, examples.targets.to(device))


def twins(examples, settings, other=PlainLoop):
    """Our head and the plain one, with equal weights. The teachers are left untrained."""
    widths, device = [v.shape[1] for v in examples.inputs.vectors], examples.targets.device
    ours, plain = (kind(widths, CLASSES, settings).to(device) for kind in (MultiCondition, other))
    ours.reliability.uniform_()
    plain.load_state_dict(ours.state_dict())
    ours.training_logits = plain.training_logits = in_batches(ours.teacher_logits, examples.inputs)
    return ours, plain


def loss_and_gradients(head, examples):
    rows = torch.arange(len(examples), device=examples.targets.device)
    loss = head.train().loss(Batch(examples.inputs, examples.targets, 1.0 + rows % 3, rows))
    gradients = torch.autograd.grad(loss, [p for p in head.parameters() if p.requires_grad])
    return loss.item(), torch.cat([gradient.flatten() for gradient in gradients]).cpu()


def agreement(setting, device):
    """Relative differences between our step on `device` and the plain one on the CPU.

    Dropout is off, as the two draw different masks, and a third of the inputs are absent.
    """
    examples = generate(64, WIDTHS[setting], absent=1 / 3)
    ours, plain = twins(examples, replace(settings_for("type", BUNDLES, {}), dropout=0.0))
    ours.to(device)
    ours.training_logits = ours.training_logits.to(device)
    loss, gradients = loss_and_gradients(ours, on_device(examples, device))
    wanted_loss, wanted = loss_and_gradients(plain, examples)
    return abs(loss / wanted_loss - 1), ((gradients - wanted).norm() / wanted.norm()).item()


def time_epochs(setting, device, bundles, epochs):
    """The median seconds of an epoch, ours and plain. They take turns, after a short warm-up."""
    examples = on_device(generate(bundles, WIDTHS[setting]), device)
    settings = settings_for("type", BUNDLES, {})
    heads = twins(examples, settings)
    for head in heads:
        Trainer(head, examples[: 2 * settings.batch_size]).epoch()
    trainers, seconds = [Trainer(head, examples) for head in heads], ([], [])
    for _ in range(epochs):
        for trainer, taken in zip(trainers, seconds, strict=True):
            start = time.perf_counter()
            trainer.epoch()  # It ends by reading the loss, so the device is done.
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in seconds]


def replay_agreement(setting, device):
    """How far the losses of replayed steps lie from those of the same steps, launched one by one.

    The batches are of two sizes, so two graphs take turns. Dropout is off.
    """

    class Launched(MultiCondition):
        """A subclass is never replayed."""

    examples = on_device(generate(325, WIDTHS[setting], absent=1 / 3), device)
    settings = replace(settings_for("type", BUNDLES, {}), dropout=0.0, batch_size=33)
    losses = []
    for head in twins(examples, settings, Launched):
        torch.manual_seed(0)
        trainer = Trainer(head, examples)
        losses.append(torch.tensor([trainer.epoch() for _ in range(3)]))
    return (losses[0] / losses[1] - 1).abs().max().item()


def time_run(setting, device):
    """Seconds for all 30 epochs of the student and of each teacher, with their validation."""
    examples = on_device(generate(BUNDLES + BUNDLES // 5, WIDTHS[setting]), device)
    settings = settings_for("type", BUNDLES, {"patience": 30})
    start = time.perf_counter()
    head = MultiCondition(WIDTHS[setting], CLASSES, settings).to(device)
    fit(head, examples[:BUNDLES], examples[BUNDLES:])
    head.gamma.cpu()  # Waits for the device.
    return time.perf_counter() - start


def compare(setting, device, bundles, epochs):
    print(f"4T-MCT under {setting.upper()}, {bundles:,} generated bundles, on {device}")
    loss, gradients = agreement(setting, device)
    passed = max(loss, gradients) < TOLERANCE
    print(
        f"  {'ok  ' if passed else 'FAIL'} differs from the plain loop on cpu by {loss:.1e} "
        f"in loss and {gradients:.1e} in gradients (at most {TOLERANCE})"
    )
    ours, plain = time_epochs(setting, device, bundles, epochs)
    print(f"       an epoch: groundlink {ours:.2f} s, plain {plain:.2f} s ({plain / ours:.2f}x)")
    if device != "cpu":
        gap = replay_agreement(setting, device)
        passed &= (replays := gap < REPLAY_TOLERANCE)
        print(
            f"  {'ok  ' if replays else 'FAIL'} replayed steps differ from launched ones by "
            f"{gap:.1e} in loss (at most {REPLAY_TOLERANCE})"
        )
        print(f"       a 30-epoch run: {time_run(setting, device):.1f} s (the goal is 10 s)")
    return passed


def check_fusion(device):
    """The fusion section of gpu_checks.py."""
    return compare("siav", device, *((64, 1) if device == "cpu" else (BUNDLES, 5)))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--setting", choices=WIDTHS, default="siav")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--bundles", type=int, default=BUNDLES)
    given = parser.parse_args()
    torch.manual_seed(0)
    return 0 if compare(given.setting, given.device, given.bundles, given.epochs) else 1


if __name__ == "__main__":
    sys.exit(main())
