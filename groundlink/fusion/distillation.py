"""The equations of 4T-MCT (DisasterScope Eq. 13-15).

The paper names its consistency, dominance and auxiliary losses without defining them. Those here
are ours.
"""

import torch
from torch import Tensor
from torch.nn import functional

from groundlink.core.records import MODALITIES
from groundlink.fusion.heads import weighted_mean
from groundlink.fusion.inputs import Batch
from groundlink.fusion.settings import Settings

TEACHERS = 4  # The first four modalities: text has no teacher.


def condition_masks(mask: Tensor) -> Tensor:
    """[1 + modalities, n, modalities]: the full condition, then each No-m (Eq. 8)."""
    removed = torch.eye(mask.shape[1], dtype=torch.bool, device=mask.device)
    return torch.cat([mask[None], mask & ~removed[:, None]])


def route(logits: Tensor, active: Tensor, reliability: Tensor, floor: float) -> Tensor:
    """Eq. 13, for `logits` [n, teachers, classes] and `active` [..., n, teachers].

    Where no teacher is active the result is 0, and callers leave that row out.
    """
    weights = active * reliability.clamp(min=floor)
    totals = weights.sum(dim=-1, keepdim=True)
    return torch.einsum("...nt,ntc->...nc", weights / torch.where(totals > 0, totals, 1), logits)


def blend(student: Tensor, teachers: Tensor, gamma: Tensor | float) -> Tensor:
    """Eq. 15."""
    return (1 - gamma) * student + gamma * teachers


def objective(
    logits: Tensor,
    masks: Tensor,
    routed: Tensor,
    taught: Tensor,
    unimodal: Tensor,
    batch: Batch,
    settings: Settings,
) -> Tensor:
    """Eq. 14. A bundle that a condition empties is left out of that condition's terms.

    `logits` (the student's) and `routed` (the teachers') are [conditions, n, classes], under
    `masks`. `taught` [conditions, n] marks where a teacher is active. `unimodal` holds each
    token's own logits, [modalities, n, classes].
    """
    s, left = settings, masks.any(dim=2)
    surprise = _surprise(logits, batch.targets)
    supervised = weighted_mean(surprise, left * batch.weights)
    softened = _divergence(routed / s.temperature, logits / s.temperature)
    distilled = s.temperature**2 * weighted_mean(softened, taught)
    # The full condition is the target of the next two, and is not pulled down to the others.
    consistency = weighted_mean(_divergence(logits[:1].detach(), logits[1:]), left[1:])
    confidence = torch.exp(-surprise)
    lost = confidence[:1].detach() - confidence[1:]
    dominance = weighted_mean(functional.relu(lost - s.dominance_margin), left[1:])
    auxiliary = weighted_mean(_surprise(unimodal, batch.targets), masks[0].T * batch.weights)
    # Filled on the device: a copy from the host would stop a GPU.
    etas = [logits.new_full((), getattr(s, f"eta_{m}")) for m in MODALITIES[: len(unimodal)]]
    eta = torch.stack(etas)
    missing = eta * (supervised[1:] + s.lambda_kd * s.lambda_miss_kd * distilled[1:])
    return (
        s.lambda_full * supervised[0]
        + s.lambda_kd * distilled[0]
        + s.lambda_miss * missing.mean()
        + s.lambda_con * consistency.mean()
        + s.lambda_dom * dominance.mean()
        + s.lambda_aux * auxiliary.mean()
    )


def _surprise(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy [k, n] of logits [k, n, classes]."""
    return functional.cross_entropy(logits.mT, targets.expand(len(logits), -1), reduction="none")


def _divergence(target: Tensor, logits: Tensor) -> Tensor:
    """KL(softmax(target) || softmax(logits))."""
    wanted = target.log_softmax(dim=-1)
    return (wanted.exp() * (wanted - logits.log_softmax(dim=-1))).sum(dim=-1)
