"""A TensorRT engine. torch supplies its memory on the GPU."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tunery.runtimes.graphs import Tensors
from tunery.specs.errors import InputError, TuneryError


def library() -> Any:
    """None unless TensorRT is installed, and has a GPU to use."""
    if find_spec("tensorrt") is None:
        return None
    import tensorrt
    import torch

    return tensorrt if torch.cuda.is_available() else None


class Engine:
    name, device = "TensorRT", "cuda"

    def __init__(self, plan: Path) -> None:
        if (trt := library()) is None:
            raise InputError(f"{plan} needs TensorRT and a GPU. Here, use an export with --format onnx.")
        self._logger = trt.Logger(trt.Logger.ERROR)
        self._runtime = trt.Runtime(self._logger)
        engine = self._engine = self._runtime.deserialize_cuda_engine(plan.read_bytes())
        if engine is None:
            raise InputError(
                f"TensorRT cannot load {plan}. An engine runs only on the kind of GPU and the version of "
                "TensorRT that built it. Export the model again here."
            )
        self._context = engine.create_execution_context()
        names = map(engine.get_tensor_name, range(engine.num_io_tensors))
        self._outputs = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT]

    def run(self, inputs: Tensors) -> Tensors:
        import torch

        context, stream = self._context, torch.cuda.current_stream()
        given = {
            name: torch.from_numpy(values).to(self.device).contiguous() for name, values in inputs.items()
        }
        if not all(context.set_input_shape(name, tuple(tensor.shape)) for name, tensor in given.items()):
            raise TuneryError(
                f"The engine was not built for an input of {next(iter(inputs.values())).shape}."
            )
        outputs = {
            name: torch.empty(tuple(context.get_tensor_shape(name)), dtype=torch.float32, device=self.device)
            for name in self._outputs
        }
        for name, tensor in (given | outputs).items():
            context.set_tensor_address(name, tensor.data_ptr())
        if not context.execute_async_v3(stream.cuda_stream):
            raise TuneryError("The TensorRT engine failed. Its log above says why.")
        stream.synchronize()
        return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}

    def empty_past(self, rows: int) -> Tensors:
        return {}
