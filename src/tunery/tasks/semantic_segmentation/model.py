"""Cross-entropy over the labelled pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from tunery.data.images.masks import IGNORED
from tunery.engine.examples import Example
from tunery.engine.images.objective import SeeingObjective
from tunery.engine.objective import targets_of
from tunery.engine.source import ModelSource
from tunery.specs.errors import InputError
from tunery.tasks.model import ClassObjective
from tunery.tasks.semantic_segmentation.codec import SQUARE

_MASKS_COUNTED = 200


class Objective(SeeingObjective, ClassObjective):
    kind = "SemanticSegmentation"

    @classmethod
    def require_teacher(cls, teacher: ModelSource, student: Any) -> None:
        theirs, ours = teacher.preprocessing, student.preprocessing
        if theirs and (theirs.width, theirs.height) != (ours.width, ours.height):
            raise InputError(
                f"The teacher {teacher.name} sees another size. "
                f"Set image.width={theirs.width} and image.height={theirs.height}."
            )

    def named_outputs(self, pixels: Tensor) -> dict[str, Tensor]:
        """SegFormer gives a logit for each square, and UPerNet one for each pixel."""
        logits = self.network(pixel_values=pixels).logits
        is_fine = self.network.config.model_type == "upernet"
        return {"logits": F.avg_pool2d(logits, SQUARE, ceil_mode=True) if is_fine else logits}

    def rows(self, outputs: dict[str, Tensor]) -> Tensor:
        return outputs["logits"].permute(0, 2, 3, 1).flatten(0, 2)

    def label_counts(self, examples: Sequence[Example]) -> NDArray[np.int64]:
        sample = examples[:: max(len(examples) // _MASKS_COUNTED, 1)]
        return sum((self._pixels_by_class([example]) for example in sample), np.zeros(1, np.int64))

    def count(self, examples: Sequence[Example]) -> float:
        return max(float(self._pixels_by_class(examples) @ self.class_weights), 1e-6)

    def label_loss(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        masks = torch.from_numpy(self._masks(examples)).to(logits.device, torch.long)
        grid = logits.view(len(examples), -(-masks.shape[1] // SQUARE), -1, logits.shape[1]).permute(
            0, 3, 1, 2
        )
        scaled = F.interpolate(grid.contiguous(), masks.shape[1:], mode="bilinear")
        losses = F.cross_entropy(
            scaled, masks, ignore_index=IGNORED, reduction="none", label_smoothing=self.smoothing
        )
        return self._weighted(losses, masks)

    def teacher_loss(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        """A square counts as much as its labelled pixels do."""
        losses = F.kl_div(
            logits.log_softmax(1), targets_of(examples, logits.device, "lesson"), reduction="none"
        )
        weights = torch.from_numpy(np.append(self.class_weights, np.float32(0))[self._masks(examples)])
        squares = F.avg_pool2d(weights, SQUARE, ceil_mode=True, divisor_override=1)
        return losses.sum(1) @ squares.flatten().to(logits.device)

    def _masks(self, examples: Sequence[Example]) -> NDArray[Any]:
        return np.array([scene.classes for scene in self.scenes.of(examples)])

    def _pixels_by_class(self, examples: Sequence[Example]) -> NDArray[np.int64]:
        return np.bincount(self._masks(examples).ravel() - IGNORED, minlength=len(self.class_weights) + 1)[1:]
