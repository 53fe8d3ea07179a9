"""The DETR family, with each one's own loss. Every image counts the same, however many objects it has."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from tunery.engine.examples import Example
from tunery.engine.images.objective import SeeingObjective
from tunery.engine.objective import targets_of
from tunery.engine.path import ModelPath
from tunery.specs.shrinking import DistilOptions
from tunery.tasks.model import TaskObjective


class Objective(SeeingObjective, TaskObjective):
    kind = "ObjectDetection"

    def named_outputs(self, pixels: Tensor) -> dict[str, Tensor]:
        output = self.network(pixel_values=pixels)
        return {"logits": output.logits, "pred_boxes": output.pred_boxes}

    def rows(self, outputs: dict[str, Tensor]) -> Tensor:
        return torch.cat([outputs["logits"].float(), outputs["pred_boxes"].float()], -1).flatten(0, 1)

    def count(self, examples: Sequence[Example]) -> float:
        return len(examples)

    def label_loss(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        if not logits.isfinite().all():  # The matcher would raise, and the loop says what to do.
            return logits.sum()
        network, size, device = self.network, self.preprocessing, logits.device
        total = logits.new_zeros(())
        for rows, scene in zip(logits.chunk(len(examples)), self.scenes.of(examples), strict=True):
            near, far = np.split(scene.boxes / np.array([size.width, size.height] * 2, np.float32), 2, axis=1)
            boxes = torch.from_numpy(np.concatenate([(near + far) / 2, far - near], axis=1))
            truth = {"class_labels": torch.tensor(scene.labels, device=device), "boxes": boxes.to(device)}
            with torch.autocast(device.type, enabled=False):
                total = (
                    total
                    + network.loss_function(
                        rows[None, :, :-4], [truth], device, rows[None, :, -4:], network.config
                    )[0]
                )
        return total

    def lessons(
        self, path: ModelPath, examples: Sequence[Example], options: DistilOptions, most_tokens: int
    ) -> dict[str, NDArray[Any]]:
        return {"lesson": np.concatenate(path.infer(examples, most_tokens))}

    def teacher_loss(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        """Query by query, so the teacher has to be the model that this one was made from."""
        taught = targets_of(examples, logits.device, "lesson") / self.temperature
        ours, theirs = logits[:, :-4], taught[:, :-4]
        if ours.shape[1] > self.network.config.num_labels:
            classes = F.kl_div(ours.log_softmax(1), theirs.softmax(1), reduction="none").sum(1)
            is_object = 1 - (theirs * self.temperature).softmax(1)[:, -1]
        else:
            classes = F.binary_cross_entropy_with_logits(ours, theirs.sigmoid(), reduction="none").sum(1)
            is_object = (theirs * self.temperature).sigmoid().amax(1)
        weights = is_object.view(len(examples), -1)
        distances = (logits[:, -4:] - taught[:, -4:]).abs().sum(1).view_as(weights) / self.temperature
        boxes = ((distances * weights).sum(1) / weights.sum(1).clamp(min=1)).sum()
        return classes.sum() / weights.shape[1] + self.network.config.bbox_loss_coefficient * boxes
