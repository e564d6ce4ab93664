"""SpixViT and AST, from random checkpoints saved as their authors' libraries save them."""

import argparse
import hashlib
import json
import os
import subprocess
import sys

import huggingface_hub.constants
import numpy as np
import pytest
import torch
import transformers

import groundlink as gl
from groundlink.core.records import Interval
from groundlink.encoders.models.ast import Ast
from groundlink.encoders.pipeline import Item
from groundlink.encoders.registry import get_encoder
from groundlink.media.audio import read_audio
from tests.encoders import references
from tests.encoders.helpers import cosines, encode, torch_vectors
from tests.samples import picture, tone, write_audio, write_photo

pytestmark = [
    pytest.mark.usefixtures("own_cache"),
    pytest.mark.filterwarnings("ignore:At least one mel filter"),
]


def save_suit(path, without="", **arguments):
    model = references.randomised(references.Suit())
    model.pe["B"].data *= 50  # SuiT starts its frequencies at a deviation of 10.
    state = {name: tensor for name, tensor in model.state_dict().items() if name != without}
    torch.save({"model": state, "epoch": 299, "args": argparse.Namespace(**arguments)}, path)
    return model


def save_ast(folder, kind=transformers.ASTForAudioClassification, **settings):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "intermediate_size": 32}
    config = transformers.ASTConfig(num_attention_heads=4, **sizes, **settings)
    model = references.randomised(kind(config))
    extractor = transformers.ASTFeatureExtractor(max_length=config.max_length, mean=-3.0)
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    return model.base_model, extractor


def test_spixvit_computes_the_papers_equations(tmp_path):
    model = save_suit(checkpoint := tmp_path / "suit.pth", aggregate=["max", "avg"])
    gl.add_model("spixvit", checkpoint)
    spec = get_encoder("spixvit")
    assert spec.revision == hashlib.sha256(checkpoint.read_bytes()).hexdigest()
    checkpoint.unlink()
    # At this size nothing is resampled, so both sides partition the very same pixels.
    items = [Item("photo", write_photo(tmp_path / "a.png", pixels=picture(0, (340, 256))))]
    with torch.inference_mode():
        expected = references.spixvit_images(model, items).numpy()
    assert cosines(encode(spec, items)[0], expected)[0] > 0.999999
    assert cosines(torch_vectors(spec, "image", items), expected)[0] > 0.999999
    assert cosines(encode(spec, items, "int8")[0], expected)[0] > 0.995


@pytest.mark.parametrize(
    ("kind", "settings", "seconds", "windows"),
    [
        (transformers.ASTForAudioClassification, {}, 12, 2),
        (transformers.ASTModel, {"max_length": 100, "time_stride": 12}, 3, 3),
    ],
)
def test_ast_averages_the_librarys_vectors_of_all_windows(
    kind, settings, seconds, windows, tmp_path
):
    model, extractor = save_ast(tmp_path / "ast", kind, **settings)
    gl.add_model("ast", tmp_path / "ast")
    noise = np.random.default_rng(0).normal(0, 0.1, 16000).astype(np.float32)
    path = write_audio(tmp_path / "a.wav", samples=np.append(tone(seconds - 1), noise))
    parts = np.array_split(read_audio(path, Interval(0, seconds)), windows)
    with torch.inference_mode():
        pooled = model(**extractor(parts, sampling_rate=16000, return_tensors="pt")).pooler_output
    expected = torch.nn.functional.normalize(pooled).sum(0, keepdim=True).numpy()
    spec, items = get_encoder("ast"), [Item("audio", path, f"0-{seconds}")]
    assert cosines(encode(spec, items)[0], expected)[0] > 0.999999
    assert cosines(torch_vectors(spec, "audio", items), expected)[0] > 0.999999


def test_the_hubs_ast_has_the_librarys_defaults_and_takes_any_length():
    extractor = transformers.ASTFeatureExtractor()
    defaults = transformers.ASTConfig().to_dict() | extractor.to_dict()
    assert vars(Ast()).items() <= defaults.items()
    sound = np.random.default_rng(0).normal(0, 0.1, 20000).astype(np.float32)
    expected = extractor(sound, sampling_rate=16000)["input_values"][0]
    np.testing.assert_allclose(Ast().features(sound), expected, atol=1e-4)
    for samples, windows in [(1, 1), (163_840, 1), (163_841, 2), (480_000, 3)]:
        assert [x.shape for x in Ast().prepare(np.zeros(samples))] == [(1212, 256)] * windows


def test_without_weights_nothing_stands_in(items, built, tmp_path, monkeypatch):
    with pytest.raises(gl.ModelError, match="models add spixvit PATH"):
        built.encode(preset="paper")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    with pytest.raises(gl.ModelError, match="groundlink models fetch ast"):
        encode(get_encoder("ast"), items["audio"])
    states = {encoder.name: encoder.weights for encoder in gl.describe_models()}
    assert (states["spixvit"], states["ast"]) == ("to add", "to fetch")


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_bad_checkpoint_is_refused_and_the_earlier_weights_stay(tmp_path):
    save_suit(tmp_path / "good.pth")
    gl.add_model("spixvit", tmp_path / "good.pth")
    before = get_encoder("spixvit")
    save_suit(tmp_path / "partial.pth", without="pe.B")
    save_suit(tmp_path / "swapped.pth", aggregate=["min", "avg"])
    torch.save({"model": MakesAFolder(tmp_path / "ran")}, tmp_path / "code.pth")
    (tmp_path / "page.pth").write_text("<html>Sign in to download</html>")
    causes = {"partial": "pe.B", "swapped": "aggregate", "code": "", "page": "", "gone": "No such"}
    for name, cause in causes.items():
        with pytest.raises(gl.ModelError, match=f"{name}.pth: .*{cause}.*suit_base_224"):
            gl.add_model("spixvit", tmp_path / f"{name}.pth")
    with pytest.raises(gl.ModelError, match="Give a folder"):
        gl.add_model("ast", tmp_path / "good.pth")
    with pytest.raises(gl.UsageError, match="spixvit and ast"):
        gl.add_model("clip-b32", tmp_path / "good.pth")
    assert get_encoder("spixvit") == before
    assert not (tmp_path / "ran").exists()


def test_other_weights_never_serve_an_earlier_space(items, tmp_path):
    specs = []
    for seed in (0, 1):
        save_suit(tmp_path / "suit.pth", seed=seed)
        gl.add_model("spixvit", tmp_path / "suit.pth")
        specs.append(get_encoder("spixvit"))
    assert specs[0].space != specs[1].space
    with pytest.raises(gl.ModelError, match="no longer the weights"):
        encode(specs[0], items["image"])


def test_the_paper_preset_runs_on_added_weights_in_a_later_process(items, tmp_path):
    save_suit(tmp_path / "suit.pth")
    save_ast(tmp_path / "ast", max_length=100)
    added = [
        gl.add_model("spixvit", tmp_path / "suit.pth"),
        gl.add_model("ast", tmp_path / "ast"),
    ]
    store = gl.open(tmp_path / "store")
    store.ingest(items["image"][0].path, items["audio"][0].path)
    command = ["encode", tmp_path / "store", "--preset", "paper", "--json"]
    main = "from groundlink.app.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", main, *command], capture_output=True, check=True)
    assert json.loads(result.stdout)["by_modality"] == {"photo": 1, "audio": 1}
    used = store.sql("select encoder, revision from features").to_pylist()
    assert {tuple(row.values()) for row in used} == {(e.name, e.revision) for e in added}
