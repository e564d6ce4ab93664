"""What a GPU runs, checked without one: its arithmetic on a CPU, and its shapes on `meta`."""

from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.fusion import CLASSES, generate, on_device, twins
from groundlink.fusion import heads, mct, replay
from groundlink.fusion.inputs import Batch
from groundlink.fusion.registry import BUILT_IN
from groundlink.fusion.settings import settings_for
from groundlink.fusion.training import Step

HEADS = [heads.Unimodal, *BUILT_IN.values()]
SETTINGS = settings_for("type", 20, {"width": 8, "dropout": 0, "learning_rate": 0.01})


def keep_shapes(monkeypatch):
    for module in (heads, mct):
        monkeypatch.setattr(module, "keeps_shapes", lambda tensor: True)


def head_for(kind, examples, settings=SETTINGS):
    torch.manual_seed(0)
    if kind is mct.MultiCondition:
        return twins(examples, settings)[0].train()
    return kind([6] * 5, CLASSES, settings).to(examples.targets.device)


def batch_of(examples, rows):
    return Batch(examples.inputs[rows], examples.targets[rows], 1.0 + rows % 3, rows)


@pytest.mark.parametrize("kind", HEADS)
@pytest.mark.parametrize("absent", [0.0, 0.5, 1.0])
def test_fixed_shapes_give_the_same_loss_and_gradients(kind, absent, monkeypatch):
    examples = generate(20, [6] * 5, absent)
    for m, vectors in enumerate(examples.inputs.vectors):
        vectors[~examples.inputs.mask[:, m]] = torch.nan
    head = head_for(kind, examples)

    def result():
        head.zero_grad()
        (loss := head.loss(batch_of(examples, torch.arange(20)))).backward()
        return loss, {name: p.grad for name, p in head.named_parameters() if p.grad is not None}

    skipping = result()
    keep_shapes(monkeypatch)
    torch.testing.assert_close(result(), skipping, atol=1e-5, rtol=1e-4)


def tensors_in(nest):
    return [leaf for leaf in tree_leaves(nest) if isinstance(leaf, torch.Tensor)]


class Tape(TorchDispatchMode):
    """Notes each operator and its very tensors, as a CUDA graph notes kernels and addresses."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self.calls.append((operator, args, kwargs or {}, result))
        return result


@pytest.mark.parametrize("kind", HEADS)
def test_a_step_reads_no_value_and_copies_nothing_from_the_host(kind):
    """A meta tensor has no values, so whatever would wait for a GPU raises."""
    examples = on_device(generate(20, [6] * 5), "meta")
    head = head_for(kind, examples, settings_for("type", 20, {"width": 8}))
    batch = batch_of(examples, torch.arange(20, device="meta"))
    with Tape() as tape:
        head.loss(batch).backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), 1.0)
    assert {t.device.type for t in tensors_in([call[1:3] for call in tape.calls])} == {"meta"}
    assert torch.ops.aten.lift_fresh.default not in {call[0] for call in tape.calls}


def test_a_subclass_is_never_replayed():
    class Own(heads.Concat):
        pass

    assert set(HEADS) <= replay._replayable
    assert Own not in replay._replayable


class Graph(Tape):
    """Stands in for a CUDA graph: recording leaves no effect, and a replay runs no Python step."""

    def __enter__(self):
        self.overwritten = []
        return super().__enter__()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        for declared, given in zip(operator._schema.arguments, args, strict=False):
            if declared.is_write and torch.Tag.inplace_view not in operator.tags:
                self.overwritten += [(tensor, tensor.clone()) for tensor in tensors_in(given)]
        return super().__torch_dispatch__(operator, types, args, kwargs)

    def __exit__(self, *failure):
        super().__exit__(*failure)
        for tensor, before in reversed(self.overwritten):
            tensor.data.copy_(before)

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, result in self.calls:
            if not operator.is_view and operator.namespace == "aten":
                again = tensors_in(operator(*args, **kwargs))
                for fixed, value in zip(tensors_in(result), again, strict=True):
                    fixed.data.copy_(value)


@pytest.mark.parametrize("kind", [heads.Concat, mct.MultiCondition])
def test_replayed_steps_of_two_sizes_move_the_weights_as_plain_ones_do(kind, monkeypatch):
    keep_shapes(monkeypatch)
    for name in ("Stream", "stream", "device", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, **options: graph)
    examples = generate(40, [6] * 5, 0.3)
    batches = [batch_of(examples, torch.randperm(40)[: 8 + step % 2]) for step in range(12)]
    plain, replayed = head_for(kind, examples), head_for(kind, examples)
    wanted = list(map(Step(plain), batches))
    losses = list(map(replay.Replayer(Step(replayed), torch.device("cpu")), batches))
    torch.testing.assert_close(losses, wanted)
    torch.testing.assert_close(replayed.state_dict(), plain.state_dict())
