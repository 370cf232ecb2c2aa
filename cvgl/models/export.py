"""A retrieval model as an ONNX file."""

import copy
from pathlib import Path

import torch
from torch import nn

from cvgl.inference.compiled import onnx_program
from cvgl.models.retrieval import RetrievalMethod
from cvgl.utils.errors import UsageError, require
from cvgl.utils.files import atomic

LEAST_COSINE = 0.999
MAX_BYTES = 2**31  # of one ONNX file


def export_onnx(model: RetrievalMethod, path: Path, view: str = "drone") -> None:
    """It takes `images`, float32 (B, 3, H, W) in [0, 1], for any B. It is kept only if it agrees with the model."""
    if not isinstance(model, RetrievalMethod):
        raise UsageError(f"Only a retrieval model can be exported, and {type(model).__name__} is none.")
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"The output's name must end in .onnx; got {path}.")
    if sum(tensor.nbytes for tensor in model.state_dict().values()) >= MAX_BYTES:
        raise UsageError(f"The model is over ONNX's limit of {MAX_BYTES:,} bytes in one file.")
    _, onnxruntime = (require(name, "Exporting", extra="onnx") for name in ("onnxscript", "onnxruntime"))
    model = copy.deepcopy(model).to("cpu", memory_format=torch.contiguous_format).eval()
    model.precision = "fp32"
    # Smooth images: a network can be unstable on noise, where rounding changes the order of its patches.
    coarse = torch.rand(3, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    images = nn.functional.interpolate(coarse, model.input_size(view), mode="bilinear")
    expected = model.embed_batch(images, view).numpy()
    program = onnx_program(model.as_module(view), images[:2], dynamic_shapes=({0: torch.export.Dim("batch")},))
    program.model.metadata_props.update(method=model.card.method, view=view, resampling=model.resampling)
    with atomic(path) as partial:
        program.save(partial, external_data=False)
        session = onnxruntime.InferenceSession(partial, providers=["CPUExecutionProvider"])
        (found,) = session.run(None, {"images": images.numpy()})
        if not (cosine := (found * expected).sum(1).min()) > LEAST_COSINE:
            raise UsageError(
                f"The exported model disagrees with the original (cosine {cosine:.4f}), so it is not kept."
            )
