"""The other sides of the encoding part: `python encoders.py SIDE MEDIUM FOLDER MODEL REVISION`.

Each loads its model and warms it, and is then timed from the inputs of FOLDER/inputs.json to
vectors on disk, once in each of its settings. The fastest counts.
"""

import json
import math
import os
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

CORES = len(os.sched_getaffinity(0))
CLIP = {"name": "ViT-B-32-quickgelu", "pretrained": "openai"}
BATCH = 32
SAMPLE_RATE = 16_000


def frames_on_screen(video):
    """Decodes every frame, on all cores, and converts only those that are wanted."""
    path, segments = video
    times, images, previous = list(chain(*segments)), [], None
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.cctx.thread_type = "AUTO"
        origin = (container.start_time or 0) / av.time_base
        for frame in container.decode(stream):
            while len(images) < len(times) and frame.time - origin > times[len(images)] + 1e-3:
                images.append((previous or frame).to_image())
            if len(images) == len(times):
                return images
            previous = frame
    return images + [previous.to_image()] * (len(times) - len(images))


def segment_sums(videos, frame_vectors):
    vectors = iter(frame_vectors)
    return np.array([sum(islice(vectors, len(times))) for _, spans in videos for times in spans])


class Plain:
    """open_clip in fp32, fed by a DataLoader."""

    settings = ({"workers": 0}, {"workers": CORES})

    def __init__(self, folder, model, revision):
        import open_clip

        self.model, _, self.preprocess = open_clip.create_model_and_transforms(*CLIP.values())
        self.model.eval()

    def image(self, paths, workers):
        def read(some):
            return torch.stack([self.preprocess(Image.open(path)) for path in some])

        size = min(BATCH, math.ceil(len(paths) / (4 * CORES)))  # So that workers overlap the model.
        return self.embed(DataLoader(paths, size, num_workers=workers, collate_fn=read))

    def video(self, videos, workers):
        def read(video):
            return torch.stack([self.preprocess(image) for image in frames_on_screen(video)])

        # Threads, since a DataLoader's forked worker can hang in FFmpeg. Decoding frees the GIL.
        with ThreadPoolExecutor(workers or 1) as pool:
            return segment_sums(videos, self.embed((pool.map if workers else map)(read, videos)))

    def embed(self, batches):
        return torch.cat([self.model.encode_image(x, normalize=True) for x in batches]).numpy()


class LanceDb:
    """Its open-clip function, which embeds each image in a thread of a pool.

    It is called directly: a table that names the function loads the model again on every `add`.
    """

    settings = ({},)

    def __init__(self, folder, model, revision):
        import lancedb
        from lancedb.embeddings import get_registry

        torch.set_num_threads(1)  # The pool already fills the cores.
        self.embed = get_registry().get("open-clip").create(**CLIP).compute_source_embeddings
        self.database = lancedb.connect(folder / "lancedb")

    def image(self, paths):
        return self.store(np.array(self.embed(paths)))

    def video(self, videos):
        """It reads no video, so it is handed the plain loop's frames."""
        embedded = chain.from_iterable(self.embed(frames_on_screen(video)) for video in videos)
        return self.store(segment_sums(videos, embedded))

    def store(self, vectors):
        self.database.create_table(uuid.uuid4().hex, [{"vector": row} for row in vectors])
        return vectors


class SentenceTransformers:
    settings = ({"batch": 8}, {"batch": 32})

    def __init__(self, folder, model, revision):
        from sentence_transformers import SentenceTransformer

        self.model = SentenceTransformer(model, revision=revision, device="cpu")

    def text(self, texts, batch):
        return self.model.encode(texts, batch_size=batch)


class Transformers:
    """Whisper's extractor and encoder, which pad to 30 s, averaged over the frames with sound."""

    settings = ({},)

    def __init__(self, folder, model, revision):
        from transformers import AutoFeatureExtractor, WhisperModel

        self.extractor = AutoFeatureExtractor.from_pretrained(model, revision=revision)
        self.encoder = WhisperModel.from_pretrained(model, revision=revision).encoder.eval()

    def audio(self, segments):
        return np.array([self.embed(self.read(*segment)) for segment in segments])

    def read(self, path, start, end):
        resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
        with av.open(path) as container:
            frames = chain.from_iterable(map(resampler.resample, container.decode(audio=0)))
            samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
        return samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)] / 2**15

    def embed(self, waveform):
        mel = self.extractor(waveform, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        heard = math.ceil(len(waveform) / (2 * self.extractor.hop_length))
        return self.encoder(mel["input_features"])[0][0, :heard].mean(0).numpy()


SIDES = {
    "plain": Plain,
    "lancedb": LanceDb,
    "sentence-transformers": SentenceTransformers,
    "transformers": Transformers,
}


def timed(encode, inputs, out):
    started, cpu_started = time.perf_counter(), sum(os.times()[:4])
    np.save(out, encode(inputs))
    return {"seconds": time.perf_counter() - started, "cpu": sum(os.times()[:4]) - cpu_started}


def main(name, medium, folder, model, revision):
    torch.set_num_threads(CORES)
    torch.set_grad_enabled(False)
    folder = Path(folder)
    side, inputs = (
        SIDES[name](folder, model, revision),
        json.loads((folder / "inputs.json").read_text()),
    )
    ways = [partial(getattr(side, medium), **settings) for settings in side.settings]
    ways[0](inputs[:1])
    costs = [timed(way, inputs, folder / f"{name}.npy") for way in ways]
    print(json.dumps(min(costs, key=lambda cost: cost["seconds"])))


if __name__ == "__main__":
    main(*sys.argv[1:])
