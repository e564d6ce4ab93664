"""ONNX Runtime on the CPU: each graph is compiled once, then loaded from the user's cache."""

import inspect
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from groundlink.core.errors import ModelError
from groundlink.core.progress import log
from groundlink.encoders.built import built_once
from groundlink.encoders.files import open_weights
from groundlink.encoders.spec import EncoderSpec, Medium, NetworkTower, Precision, fingerprint

GRAPH_FILE = "model.onnx"
_PACKAGE = Path(__file__).parent.parent
_MODEL_IMPORT = re.compile(r"^from groundlink\.encoders\.models\.(\w+) import", re.MULTILINE)


class OnnxRuntime:
    """One session with no threads of its own. Each core calls it with a batch of its own."""

    batch_size = 4

    def __init__(self, folder: Path) -> None:
        from groundlink.encoders.runtimes.ort import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        try:
            self._session = onnxruntime.InferenceSession(
                folder / GRAPH_FILE, options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise ModelError(
                f"{folder}: the compiled model does not load ({error}). "
                "Delete this folder, and it is compiled again."
            ) from error

    def __call__(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return self._session.run(None, {"input": np.stack(inputs)})[0]


def load_compiled(
    spec: EncoderSpec, medium: Medium, tower: NetworkTower, precision: Precision
) -> OnnxRuntime:
    def build(folder: Path) -> None:
        from groundlink.encoders.runtimes.graph import Graph
        from groundlink.encoders.runtimes.int8.graph import QuantisedGraph

        weights = open_weights(spec, tower)
        log.info("Compiling %s for %s in %s (first use only)", spec.name, medium, precision)
        graph = QuantisedGraph if precision == "int8" else Graph
        graph.export(tower, weights, folder / GRAPH_FILE)

    return OnnxRuntime(built_once(f"{spec.name}-{medium}-{precision}-{recipe(spec)}", build))


def recipe(spec: EncoderSpec) -> str:
    """Names what is built from an encoder. No choice in a graph depends on the CPU."""
    networks = [tower for tower in spec.towers.values() if isinstance(tower, NetworkTower)]
    models = [_model_sources(Path(inspect.getfile(tower.forward))) for tower in networks]
    return fingerprint(spec.space, _graph_sources(), models)


@cache
def _graph_sources() -> list[str]:
    """The code that writes graphs is the recipe, so no edit of it can meet a stale file."""
    patterns = ("layers.py", "runtimes/graph.py", "runtimes/int8/*.py")
    paths = (path for pattern in patterns for path in sorted(_PACKAGE.glob(pattern)))
    return [path.read_text(encoding="utf-8") for path in paths]


@cache
def _model_sources(path: Path) -> list[str]:
    """A model's module and those of `models` that it builds on, so that others can change."""
    source = path.read_text(encoding="utf-8")
    imported = (_PACKAGE / "models" / f"{name}.py" for name in _MODEL_IMPORT.findall(source))
    return [source, *(text for module in imported for text in _model_sources(module))]
