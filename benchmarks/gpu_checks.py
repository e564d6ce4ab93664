"""The checks that need a GPU: fidelity, equal results on CPU and GPU, and the goals for speed.

    python benchmarks/gpu_checks.py                # on the first GPU, and images on all of them
    python benchmarks/gpu_checks.py --device cpu   # a small smoke run of the same code

It needs torch, timm and transformers, with what they install, and no network: all weights are
RANDOM, in the real architectures, and the photos are GENERATED. That is sound for timing and for
agreement between devices. Trained weights have outliers that random ones lack, so the test suite
checks bf16 on the pretrained ones as well.
The exit status is 1 if a check fails. A goal for speed is only reported, as met or MISS.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # Runs without being installed.

from benchmarks.fusion import check_fusion
from groundlink.encoders.devices import core_count, gpu_count
from groundlink.encoders.models import clip, minilm, whisper
from groundlink.encoders.models.inputs import patches
from groundlink.encoders.pipeline import Item, encode_items
from groundlink.encoders.runtimes import loading
from groundlink.encoders.runtimes.gpu import TorchRuntime
from groundlink.encoders.spec import NetworkTower
from groundlink.encoders.workers.jobs import Seat
from groundlink.encoders.workers.pool import hire
from groundlink.imagery.networks.base import as_input
from groundlink.imagery.networks.registry import DEFAULT_NETWORK, build_network
from groundlink.imagery.runtimes.choice import GPU_WINDOWS, Engine
from groundlink.imagery.scenes.windows import WINDOW_SIDE

SAME_RESULT = 0.9999  # The least cosine between two fp32 runs.
BF16_MEAN, BF16_WORST = 0.985, 0.97
JPEG_GOAL = 2  # Times the plain loop.
PHOTOS = {"small photos": ((640, 480), 32_768), "camera photos": ((4000, 3000), 2048)}


@dataclass(frozen=True)
class EncoderCase:
    """One architecture: our tower, and the library's module that holds the same weights."""

    name: str
    tower: NetworkTower
    weights: dict[str, np.ndarray]
    inputs: list[np.ndarray]
    module: torch.nn.Module
    plain_inputs: torch.Tensor  # The same inputs, as the library takes them.
    plain_forward: Callable[[torch.Tensor], torch.Tensor]


def arrays(module, prefix=""):
    return {prefix + name: value.numpy().copy() for name, value in module.state_dict().items()}


def image_case(count, random):
    import timm

    module = timm.create_model("vit_base_patch32_clip_quickgelu_224", num_classes=512).eval()
    found = arrays(module)
    weights = {
        "visual.conv1.weight": found["patch_embed.proj.weight"],
        "visual.class_embedding": found["cls_token"][0, 0],
        "visual.positional_embedding": found["pos_embed"][0],
        "visual.proj": found["head.weight"].T,
    }
    renames = {
        "norm_pre.": "visual.ln_pre.",
        "norm.": "visual.ln_post.",
        "blocks.": "visual.transformer.resblocks.",
        "norm1": "ln_1",
        "norm2": "ln_2",
        "qkv.": "in_proj_",
        "attn.proj": "attn.out_proj",
        "fc1": "c_fc",
        "fc2": "c_proj",
    }
    for name, value in found.items():
        for old, new in renames.items():
            name = name.replace(old, new)
        weights[name] = value
    pixels = random.integers(0, 256, (count, 14, 14, 3), np.uint8).repeat(16, 1).repeat(16, 2)
    plain = torch.from_numpy((pixels / np.float32(255) - clip.MEAN) / clip.STD).permute(0, 3, 1, 2)
    inputs = [patches(image, clip.PATCH) for image in pixels]
    tower = clip.CLIP_B32.towers["image"]
    return EncoderCase("clip-b32", tower, weights, inputs, module, plain.contiguous(), module)


def text_case(count, random):
    from transformers import BertConfig, BertModel

    config = BertConfig(hidden_size=384, intermediate_size=1536, num_attention_heads=12)
    module = BertModel(config).eval()
    ids = random.integers(0, config.vocab_size, (count, 32))
    return EncoderCase(
        "minilm-multilingual",
        minilm.MINILM.towers["text"],
        arrays(module),
        list(ids),
        module,
        torch.from_numpy(ids),
        lambda batch: module(batch)[0].mean(1),
    )


def audio_case(count, random):
    """The library is cut to the same 5 s, so that it has no padding to waste time on."""
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    config = WhisperConfig(
        d_model=512,
        encoder_layers=6,
        encoder_attention_heads=8,
        encoder_ffn_dim=2048,
        max_source_positions=250,
    )
    module = WhisperEncoder(config).eval()
    mel = random.standard_normal((count, whisper.MELS, 500), np.float32)
    return EncoderCase(
        "whisper-base",
        whisper.WHISPER_BASE.towers["audio"],
        arrays(module, "model.encoder."),
        list(mel),
        module,
        torch.from_numpy(mel),
        lambda batch: module(batch)[0].mean(1),
    )


def run_ours(runtime, inputs):
    """As the pipeline does: a thread for each core, each handing over a batch at a time."""
    size = runtime.batch_size
    with ThreadPoolExecutor(core_count()) as pool:
        batches = (inputs[start : start + size] for start in range(0, len(inputs), size))
        return np.concatenate(list(pool.map(runtime, batches)))


def run_plain(case, inputs, device, dtype=None):
    case.module.to(device)
    kind = torch.device(device).type
    with torch.inference_mode(), torch.autocast(kind, dtype, enabled=dtype is not None):
        batches = inputs.split(loading.GPU_BATCH)
        return torch.cat([case.plain_forward(x.to(device)).float().cpu() for x in batches]).numpy()


def cosines(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def rate(run, count, warm_up):
    """Inputs a second. Every run ends with its results on the host, so the device is done."""
    if warm_up:
        run()
    start = time.perf_counter()
    run()
    return count / (time.perf_counter() - start)


def check(label, value, least):
    passed = bool(value >= least)
    print(f"  {'ok  ' if passed else 'FAIL'} {label}: {value:.5f} (at least {least})")
    return passed


def check_encoder(case, device):
    print(case.name)
    on_gpu, count = device != "cpu", len(case.inputs)
    few = case.inputs[:16]
    fp32, bf16 = (TorchRuntime(case.tower, case.weights, p, device) for p in ("fp32", "bf16"))
    exact = fp32(few)
    library = run_plain(case, case.plain_inputs[: len(few)], "cpu")
    fidelity = cosines(bf16(few), exact)
    alone = cosines(bf16(few[:1]), bf16(few)[:1])
    results = [
        check(f"fp32 on {device} = the library on cpu", cosines(exact, library).min(), SAME_RESULT),
        check("bf16 against fp32, mean cosine", fidelity.mean(), BF16_MEAN),
        check("bf16 against fp32, worst cosine", fidelity.min(), BF16_WORST),
        check("bf16 alone = in a batch", alone.min(), 0.999),
    ]
    runs = {
        "groundlink bf16": lambda: run_ours(bf16, case.inputs),
        "plain fp32": lambda: run_plain(case, case.plain_inputs, device),
    }
    if on_gpu:
        runs["plain fp16"] = lambda: run_plain(case, case.plain_inputs, device, torch.float16)
    for label, run in runs.items():
        print(f"       {label}: {rate(run, count, warm_up=on_gpu):.1f} decoded inputs/s")
    return all(results)


def check_encoders(device):
    count, random = 2 if device == "cpu" else 2048, np.random.default_rng(0)
    cases = (make(count, random) for make in (image_case, text_case, audio_case))
    results = [check_encoder(case, device) for case in cases]
    return all(results)


class PlainPhotos(torch.utils.data.Dataset):
    def __init__(self, paths):
        from torchvision import transforms

        self.paths = paths
        self.transform = transforms.Compose(
            [
                transforms.Resize(clip.SIDE, transforms.InterpolationMode.BICUBIC),
                transforms.CenterCrop(clip.SIDE),
                transforms.ToTensor(),
                transforms.Normalize(clip.MEAN, clip.STD),
            ]
        )

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


def write_photos(folder, size, count):
    """Up to 32 files, named again and again. Neither side keeps a decoded one."""
    random, paths = np.random.default_rng(0), []
    for number in range(min(count, 32)):
        shapes = Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8)).resize(size)
        pixels = np.asarray(shapes) + random.integers(-8, 9, (*size[::-1], 1), np.int16)
        paths.append(Path(folder, f"{size[0]}-{number}.jpg"))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(paths[-1], quality=90)
    return [paths[index % len(paths)] for index in range(count)]


def encode_photos(paths, device):
    """The pipeline of `groundlink encode`, short of the store."""
    spec = replace(clip.CLIP_B32, name="random")
    vectors = np.full((len(paths), spec.dim), np.nan, np.float32)
    items = [Item("photo", path) for path in paths]
    for encoded in encode_items(spec, items, precision="bf16", device=device):
        vectors[encoded.indices] = encoded.vectors
    return vectors


def plain_loader(paths, on_gpu):
    """A process for each core, kept from the warm-up, and batches small enough to busy them all."""
    workers = core_count() if on_gpu else 0
    return torch.utils.data.DataLoader(
        PlainPhotos(paths),
        batch_size=min(256, max(1, len(paths) // (8 * core_count()))),
        num_workers=workers,
        pin_memory=on_gpu,
        persistent_workers=on_gpu,
    )


@torch.inference_mode()
def run_batches(module, batches):
    weight = next(module.parameters())
    vectors = [module(x.to(weight.device, non_blocking=True).to(weight.dtype)) for x in batches]
    return torch.cat(vectors).float().cpu().numpy()


def decode_on_device(paths, device):
    """With nvJPEG, on a GPU. groundlink does not use it: this shows what it would gain and lose."""
    from torchvision.io import decode_jpeg, read_file
    from torchvision.transforms.v2 import InterpolationMode, functional

    for start in range(0, len(paths), 32):
        images = decode_jpeg([read_file(str(p)) for p in paths[start : start + 32]], device=device)
        resized = functional.resize(torch.stack(images), [clip.SIDE], InterpolationMode.BICUBIC)
        levels = functional.center_crop(resized, [clip.SIDE]) / 255
        yield functional.normalize(levels, list(clip.MEAN), list(clip.STD))


def compare_photos(module, paths, device):
    on_gpu, few = device != "cpu", paths[:32]
    exact = run_batches(module.cpu(), plain_loader(few, on_gpu=False))
    plain_module = deepcopy(module).to(device, torch.float16 if on_gpu else torch.float32)
    fidelity = cosines(encode_photos(paths, device)[: len(few)], exact)
    ours = rate(partial(encode_photos, paths, device), len(paths), warm_up=False)
    loader = plain_loader(paths, on_gpu)
    plain = rate(partial(run_batches, plain_module, loader), len(paths), on_gpu)
    results = [
        check("against the plain loop in fp32, mean cosine", fidelity.mean(), BF16_MEAN),
        check("against the plain loop in fp32, worst cosine", fidelity.min(), BF16_WORST),
    ]
    print(
        f"  {'met ' if ours >= JPEG_GOAL * plain else 'MISS'} groundlink {ours:.1f}/s, a plain "
        f"DataLoader loop {plain:.1f}/s: {ours / plain:.2f}x (the goal on a GPU is {JPEG_GOAL}x)"
    )
    if on_gpu and gpu_count() > 1:
        together = rate(partial(encode_photos, paths, "cuda"), len(paths), warm_up=True)
        print(f"       groundlink on all {gpu_count()} cards: {together:.1f}/s")
    worst = cosines(run_batches(plain_module, decode_on_device(few, device)), exact).min()
    some = paths[: max(1, len(paths) // 4)]
    speed = rate(
        lambda: run_batches(plain_module, decode_on_device(some, device)), len(some), False
    )
    print(f"       the plain model, decoding on {device}: {speed:.1f}/s, worst cosine {worst:.4f}")
    return all(results)


def check_photos(device):
    case, results = image_case(1, np.random.default_rng(0)), []
    kinds = {"small photos": ((640, 480), 2)} if device == "cpu" else PHOTOS
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(loading, "open_weights", return_value=case.weights),
    ):
        if not find_spec("pillow_heif"):  # No file here needs it, in this process or a decoder.
            Path(folder, "pillow_heif.py").write_text("def register_heif_opener(): pass\n")
            sys.path.insert(0, folder)
        for label, (size, count) in kinds.items():
            print(f"clip-b32 from JPEG bytes: {label}, on {core_count()} cores")
            results.append(compare_photos(case.module, write_photos(folder, size, count), device))
    return all(results)


@contextmanager
def memory_for(share, run, device):
    """Leaves the card that share of the working memory that `run` takes."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    idle = torch.cuda.memory_reserved(device)
    run()
    allowed = idle + share * (torch.cuda.max_memory_allocated(device) - idle)
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(device).total_memory
    torch.cuda.set_per_process_memory_fraction(allowed / total, device)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device)


def check_damage(device):
    """Random weights put most pixels near a tie, so probabilities are compared, not classes."""
    print(f"damage network {DEFAULT_NETWORK}")
    on_gpu = device != "cpu"
    side, batches = (WINDOW_SIDE, 24) if on_gpu else (64, 1)
    count = batches * GPU_WINDOWS
    network = build_network(DEFAULT_NETWORK, 5, pretrained=False)
    cells = np.random.default_rng(0).integers(0, 256, (2, 1, side // 8, side // 8, 3), np.uint8)
    pair = cells.repeat(8, 2).repeat(8, 3)
    with torch.no_grad():  # Norms that fit the input, as a trained network's do.
        for _ in range(30):
            network(*(as_input(image[:, :128, :128].copy()) for image in pair))
    engine = Engine([network.eval()], False, device, "bf16", lone_window=False)
    fp32 = replace(engine, precision="fp32")
    on_cpu, exact = (fp32.start(Seat(one, 1))(pair) for one in ("cpu", device))
    bf16 = engine.start(Seat(device, 1))
    batch = pair.repeat(GPU_WINDOWS, axis=1)
    network.to(device)

    def overlap(a, b):
        return np.minimum(a, b).sum(1).mean()

    def run_ours(workers):
        run = partial(workers.run, attempts=1)
        for _ in workers.stream(run, [batch] * batches, workers.count + 1, in_order=True):
            pass

    def run_plain():
        with torch.inference_mode():
            for _ in range(count):
                inputs = (as_input(image).to(device) for image in pair)
                network(*inputs).damage.softmax(1).cpu()

    results = [
        check(f"fp32 on {device} = on cpu, shared probability", overlap(exact, on_cpu), 0.999),
        check(
            "bf16 in a batch against fp32, shared probability", overlap(bf16(batch), exact), 0.99
        ),
    ]
    workers = hire(engine, device, batches)
    for label, run in {
        "groundlink bf16": partial(run_ours, workers),
        "plain fp32": run_plain,
    }.items():
        print(f"       {label}: {rate(run, count * side**2 / 1e6, on_gpu):.1f} million pixels/s")
    if on_gpu:
        with memory_for(0.75, partial(bf16, batch), device):
            failures = torch.cuda.memory_stats(device)["num_ooms"]
            squeezed = bf16(batch)
            failures = torch.cuda.memory_stats(device)["num_ooms"] - failures
        results += [
            check("times that memory ran out, with a quarter of it taken away", failures, 1),
            check("after that against fp32, shared probability", overlap(squeezed, exact), 0.99),
        ]
    return all(results)


SECTIONS = [check_fusion, check_encoders, check_photos, check_damage]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cuda:0")
    device = parser.parse_args().device
    if device != "cpu" and not torch.cuda.is_available():
        parser.error("torch sees no GPU. Use --device cpu for a smoke run.")
    torch.manual_seed(0)
    name = "the CPU (a smoke run)" if device == "cpu" else torch.cuda.get_device_name(device)
    print(f"On {name}, with torch {torch.__version__} and random weights")
    results = [section(device) for section in SECTIONS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
