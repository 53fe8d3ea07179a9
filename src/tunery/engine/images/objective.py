"""What the objectives of the image tasks share: how examples reach the model."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tunery.engine.examples import Example
from tunery.engine.images import stages
from tunery.engine.images.examples import Scenes, images_among, pixels_among
from tunery.engine.images.preprocessing import Preprocessing
from tunery.engine.objective import Objective


class SeeingObjective(Objective):
    def __init__(self, network: Any) -> None:
        super().__init__(network)
        config = network.config
        self.preprocessing: Preprocessing = network.preprocessing
        self.scenes = Scenes([str(config.id2label[number]) for number in range(config.num_labels)])
        self.mirrors = False

    def named_outputs(self, pixels: Tensor) -> dict[str, Tensor]:
        """As an export gives them."""
        return {"logits": self.network(pixel_values=pixels).logits}

    @abstractmethod
    def rows(self, outputs: dict[str, Tensor]) -> Tensor:
        """A row for each position that is read, image after image."""

    def logits(self, examples: Sequence[Example]) -> Tensor:
        return self.logits_of_pixels(self.pixels(examples))

    def logits_of_pixels(self, pixels: Tensor) -> Tensor:
        if self.network.training:
            stages.hold_still(self.network)
        return self.rows(self.named_outputs(pixels)).float()

    def pixels(self, examples: Sequence[Example]) -> Tensor:
        # What a server was sent is decoded already, and is not to be kept.
        is_decoded = all(example.pixels is not None for example in images_among(examples))
        images = (
            pixels_among(examples) if is_decoded else [scene.pixels for scene in self.scenes.of(examples)]
        )
        return torch.from_numpy(self.preprocessing.batch(images)).to(self.network.device, self.network.dtype)

    def for_step(self, examples: list[Example], draws: np.random.Generator) -> list[Example]:
        views = draws.integers(0, 1 + self.mirrors, len(examples))
        if self.scenes.augment.transforms:
            views += 2 * draws.integers(1, 1 << 60, len(examples))
        return [replace(one, view=int(view)) for one, view in zip(images_among(examples), views, strict=True)]

    def look_ahead(self, examples: Sequence[Example]) -> None:
        if all(example.pixels is None for example in images_among(examples)):
            self.scenes.start(examples)
