"""Steps in PyTorch: of all replies in one row for the fast path's families, and else of each by itself."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tunery.engine.examples import Floats
from tunery.engine.fast.body import LayerInputs
from tunery.engine.fast.matmul import linear
from tunery.engine.fast.packing import Packed
from tunery.engine.fast.path import FAMILIES
from tunery.serving.chat.adapters import Router
from tunery.serving.chat.cache import Cache, Step
from tunery.serving.chat.decoding import Decoder, Reply

_FEW_ROWS = range(4, 65)
_NAMES_OF_THE_PAST = ("cache", "past_key_values", "cache_params")


class _CpuLinear(nn.Linear):
    """With a few rows, the library takes less time if the weight comes first."""

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim != 2 or len(input) not in _FEW_ROWS:
            return linear(input, self.weight, self.bias)
        product = (self.weight @ input.T).T.contiguous()
        return product if self.bias is None else product.add_(self.bias)


class PackedDecoder(Decoder):
    def __init__(self, network: Any, cache_tokens: int) -> None:
        self.network, self.router = network, Router()
        for layer in network.modules():
            if type(layer) is nn.Linear and layer.weight.is_cpu:
                layer.__class__ = _CpuLinear
        self._body, self._cache = FAMILIES[network.config.model_type](network.base_model), Cache(cache_tokens)

    @staticmethod
    def suits(config: Any) -> bool:
        """Some rotations depend on the longest position in the call, and so would on a reply's neighbours."""
        rotation = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
        return config.model_type in FAMILIES and rotation not in ("dynamic", "longrope")

    @torch.inference_mode()
    def step(self, news: Mapping[Reply, list[int]]) -> Mapping[Reply, Floats]:
        network, body = self.network, self._body
        self._cache.make_room([*news], max(reply.read + len(ids) for reply, ids in news.items()))
        replies: list[Any] = list(self._cache.owners)
        step = Step(
            self._cache, [one.read for one in replies], [len(news[one]) for one in replies], network.device
        )
        self.router.route([reply.adapter for reply in replies], step.slots)
        ids = np.array([token for reply in replies for token in news[reply]])
        positions = np.concatenate([reply.read + np.arange(len(news[reply])) for reply in replies])
        packed = Packed(ids, ids, positions, ids, ids, [], ids)  # A decoder's body reads only the positions.
        hidden = body.embed(network.get_input_embeddings()(torch.from_numpy(ids).to(network.device)), packed)
        rotation = body.rotation(hidden, packed)
        for number, layer in enumerate(body.layers):
            kept = step.lasts if layer is body.layers[-1] and len(ids) > len(replies) else None
            attend = partial(step.attend, number, body.window(layer))
            hidden = body.run_layer(layer, hidden, LayerInputs(attend, kept, rotation))
        logits = network.get_output_embeddings()(body.finish(hidden))
        return dict(zip(replies, logits.float().cpu().numpy(), strict=True))

    @torch.inference_mode()
    def forget(self, reply: Reply) -> None:
        self._cache.release(reply)
        if not self._cache.owners:
            self.forget_all()

    def forget_all(self) -> None:
        self._cache.clear()
        self.router.route([], None)


class PlainDecoder(Decoder):
    def __init__(self, network: Any) -> None:
        self.network = network
        self._pasts: dict[Reply, Any] = {}
        parameters = inspect.signature(network.forward).parameters
        self._name = next((name for name in _NAMES_OF_THE_PAST if name in parameters), None)

    @torch.inference_mode()
    def step(self, news: Mapping[Reply, list[int]]) -> Mapping[Reply, Floats]:
        logits = {}
        for reply, ids in news.items():
            past = self._pasts.get(reply)
            # A model that keeps its state under another name reads all of the text again.
            unread = ids if past is not None else reply.ids[: reply.read + len(ids)]
            tokens = torch.tensor([unread], device=self.network.device)
            output = self.network(
                input_ids=tokens, use_cache=True, **({self._name: past} if self._name else {})
            )
            self._pasts[reply] = output.get(self._name)
            logits[reply] = output.logits[0, -1].float().cpu().numpy()
        return logits

    def forget(self, reply: Reply) -> None:
        self._pasts.pop(reply, None)

    def forget_all(self) -> None:
        self._pasts = {}
