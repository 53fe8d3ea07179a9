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
from tunery.engine.source import ModelSource
from tunery.specs.errors import InputError
from tunery.specs.shrinking import DistilOptions
from tunery.specs.train import TrainSpec
from tunery.tasks.model import TaskObjective

_ANSWER_FROM_ANY_LAYER = ("detr", "table-transformer")
_HEAD_HASTE = 10.0


class Objective(SeeingObjective, TaskObjective):
    kind = "ObjectDetection"
    teaches_chances = False

    @classmethod
    def require_settings(cls, spec: TrainSpec) -> None:
        if spec.train.loss.class_weights not in (None, "none") or spec.train.loss.label_smoothing:
            raise InputError("object-detection keeps each model's own loss. Leave train.loss unset.")

    @classmethod
    def require_teacher(cls, teacher: ModelSource, student: Any) -> None:
        alike = ("model_type", "num_queries", "id2label")
        if any(getattr(teacher.config, name) != getattr(student.config, name) for name in alike):
            raise InputError(
                f"A detector is taught query by query, and the labels or queries of {teacher.name} are not "
                "this model's. Choose the model that it was pruned from, or set distil.weight=0."
            )

    def named_outputs(self, pixels: Tensor) -> dict[str, Tensor]:
        """In training, the answers of the decoder's earlier layers follow, since they are taught too."""
        network = self.network
        asks_every_layer = network.training and network.config.model_type in _ANSWER_FROM_ANY_LAYER
        output = network(pixel_values=pixels, output_hidden_states=asks_every_layer)
        named = {"logits": output.logits, "pred_boxes": output.pred_boxes}
        for number, hidden in enumerate(output.decoder_hidden_states[1:-1] if asks_every_layer else ()):
            normed = network.model.decoder.layernorm(hidden)
            named[f"logits.{number}"] = network.class_labels_classifier(normed)
            named[f"pred_boxes.{number}"] = network.bbox_predictor(normed).sigmoid()
        return named

    def rows(self, outputs: dict[str, Tensor]) -> Tensor:
        return torch.cat([one.float() for one in outputs.values()], -1).flatten(0, 1)

    def haste(self, weight_name: str) -> float:
        return _HEAD_HASTE if "class_labels_classifier" in weight_name else 1.0

    def _by_layer(self, rows: Tensor) -> tuple[Tensor, ...]:
        return rows.split(self.network.class_labels_classifier.out_features + 4, dim=1)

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
                losses = [
                    network.loss_function(
                        one[None, :, :-4], [truth], device, one[None, :, -4:], network.config
                    )[0]
                    for one in self._by_layer(rows)
                ]
            total = total + torch.stack(losses).mean()
        return total

    def lessons(
        self, path: ModelPath, examples: Sequence[Example], options: DistilOptions, most_tokens: int
    ) -> dict[str, NDArray[Any]]:
        return {"lesson": np.concatenate(path.infer(examples, most_tokens))}

    def teacher_loss(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        """Query by query, with the boxes of those that the teacher takes for objects."""
        taught = targets_of(examples, logits.device, "lesson") / self.temperature
        logits = self._by_layer(logits)[0]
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
