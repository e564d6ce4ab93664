"""An exported damage network in ONNX Runtime, in fp32. It needs no PyTorch."""

import tempfile
from pathlib import Path

from groundlink.encoders.runtimes.ort import onnxruntime
from groundlink.imagery.runtimes.base import Batch, Probabilities

INPUTS = ("before", "after")


class OnnxRuntime:
    """One pair at a time. Threads may call it together."""

    def __init__(self, graph: bytes, threads: int) -> None:
        self._session = _session(graph, threads)

    def __call__(self, before: Batch, after: Batch) -> Probabilities:
        pair = dict(zip(INPUTS, (before, after), strict=True))
        used = {value.name: pair[value.name] for value in self._session.get_inputs()}
        return self._session.run(None, used)[0]


def specialised(graph: bytes, size: tuple[int, int]) -> bytes:
    """A faster graph, for windows of this size alone."""
    import onnx

    from groundlink.imagery.runtimes.winograd import use_winograd

    model = onnx.load_from_string(graph)
    for value in model.graph.input:
        sides = value.type.tensor_type.shape.dim
        sides[2].dim_value, sides[1].dim_value = size
    with tempfile.TemporaryDirectory() as folder:
        folded = Path(folder, "folded.onnx")  # With its constants folded, every shape is known.
        _session(model.SerializeToString(), 1, folded)
        model = onnx.shape_inference.infer_shapes(onnx.load(folded))
    return use_winograd(model).SerializeToString()


def _session(
    graph: bytes, threads: int, fold_into: Path | None = None
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.enable_mem_pattern = False  # It takes a second block as large as the first run's.
    if fold_into:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(fold_into)
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
