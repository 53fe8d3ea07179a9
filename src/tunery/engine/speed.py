"""Times the two kinds of work that a step is made of, on this machine and in a model's own shapes."""

import time
from collections.abc import Callable
from functools import cache
from statistics import median

import torch

from tunery.engine import hardware
from tunery.engine.fast.matmul import apply_linear
from tunery.presets.hardware import Speed

_TOKENS = {"cpu": 512, "mps": 2048, "cuda": 8192}
_WIDEST = 2048  # wider products are no faster, and would take long
_MOST_REPEATS = 100


@cache
def measure(
    device: torch.device, precision: str, hidden: int, wide: int, seconds: float, *, fast: bool
) -> Speed:
    hidden, wide, tokens = min(hidden, _WIDEST), min(wide, _WIDEST), _TOKENS[device.type]
    # Without random numbers, so that a run's own are the same whether or not it was timed.
    layer = torch.nn.utils.skip_init(torch.nn.Linear, hidden, wide, bias=False, device=device)
    torch.nn.init.constant_(layer.weight, 0.01)
    inputs = torch.ones(tokens, hidden, device=device, requires_grad=True)
    # Larger than a core's own cache, as what a step keeps is.
    one, other = torch.ones(2, 8 * tokens, _WIDEST // 2, device=device)

    def products() -> None:
        with hardware.autocast(device, hardware.DTYPES[precision]):
            outputs = apply_linear(layer, inputs) if fast else layer(inputs)
        torch.autograd.grad(outputs, [inputs, layer.weight], outputs.detach())

    with torch.enable_grad():
        flops = 6 * tokens * hidden * wide / _usual_seconds(products, device, 0.75 * seconds)
    return Speed(flops, one.numel() / _usual_seconds(lambda: one * other, device, 0.25 * seconds))


def _usual_seconds(work: Callable[[], object], device: torch.device, seconds: float) -> float:
    times: list[float] = []
    while len(times) < 3 or (sum(times) < seconds and len(times) < _MOST_REPEATS):
        began = time.perf_counter()
        work()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        times.append(time.perf_counter() - began)
    return median(times[1:])
