"""A detector's network as an ONNX file."""

import copy
import hashlib
import io
import warnings

import torch
from ultralytics.nn.modules import Detect

from fireds.models.detectors.detector import Detector
from fireds.models.runtimes import ExportError
from fireds.models.runtimes.engines import refusals

_OPSET = 18


def export_onnx(detector: Detector, canvas: tuple[int, int], any_size: bool) -> bytes:
    """It takes `images`, RGB from 0 to 1, and gives `candidates`, both for one picture. NMS is not in it."""
    import onnx

    # Tracing leaves its own tensors in the layers' caches.
    network = copy.deepcopy(detector.candidates).to(memory_format=torch.contiguous_format)
    for layer in network.modules():
        if isinstance(layer, Detect):
            layer.dynamic, layer.shape = any_size, None
    axes = {"images": {2: "height", 3: "width"}, "candidates": {2: "count"}}
    buffer = io.BytesIO()
    torch._C._jit_set_onnx_log_enabled(False)  # Or a failure prints the whole graph.
    # The tracer warns of every size that it takes for a constant; the check against torch finds those that are not.
    with warnings.catch_warnings(action="ignore"), refusals(RuntimeError, TypeError, ValueError), torch.no_grad():
        torch.onnx.export(
            network,
            (torch.zeros(1, 3, *canvas),),
            buffer,  # type: ignore[arg-type]
            input_names=["images"],
            output_names=["candidates"],
            dynamic_axes=axes if any_size else None,
            opset_version=_OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    if not model.graph.input:
        raise ExportError("it does its work outside torch, where nothing can be exported")
    facts = {"names": dict(enumerate(detector.classes)), "imgsz": list(canvas), "stride": network.stride}
    onnx.helper.set_model_props(model, {key: str(fact) for key, fact in (facts | {"nms_iou": network.nms_iou}).items()})
    return model.SerializeToString()


def export_key(detector: Detector) -> str:
    """Changes with the layers, their weights and the classes."""
    digest = hashlib.sha256(repr([detector.candidates, detector.classes]).encode())
    for tensor in detector.candidates.state_dict().values():
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()[:8]
