"""Labels to a row of ones and zeros, and a logit for each label back to a list."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunery.data.dataset import Dataset
from tunery.engine.examples import Floats
from tunery.specs.common import THRESHOLDS
from tunery.specs.errors import InputError, suggest
from tunery.specs.records import Prediction, Record
from tunery.specs.results import Scores
from tunery.tasks import metrics
from tunery.tasks.codec import Encoded
from tunery.tasks.multi_label_classification import thresholds
from tunery.tasks.whole_text.codec import WholeTextCodec


class TaskCodec(WholeTextCodec):
    prediction_fields = {"labels": list, "scores": dict}
    _fitted: Mapping[str, float] = {}
    """While training, those of the latest score."""

    @staticmethod
    def labels_in(dataset: Dataset) -> list[str]:
        return sorted(dataset.labels)

    @classmethod
    def inherited_choices(cls, stored: Mapping[str, Any], max_length: int) -> dict[str, object]:
        """They are never left open, or they would be chosen on the very rows that are to test the model."""
        return {THRESHOLDS: thresholds.USUAL if stored.get(THRESHOLDS) is None else stored[THRESHOLDS]}

    def target_of(self, record: Record) -> list[bool]:
        own = set(record.get("labels", ()))
        return [label in own for label in self.model.labels]

    def decode(self, encoded: Encoded, outputs: Sequence[Floats]) -> list[Prediction]:
        labels, least = self.model.labels, {**self._fitted, **self._given()}
        predictions = []
        for row in _chances(outputs):
            scores = {labels[place]: float(row[place]) for place in np.argsort(-row, kind="stable")}
            given = [label for label, score in scores.items() if score >= least.get(label, thresholds.USUAL)]
            predictions.append({"labels": given, "scores": scores})
        return predictions

    def score(self, encoded: Encoded, outputs: Sequence[Floats]) -> Scores:
        truth = np.concatenate([example.targets for example in encoded.examples]) > 0
        is_open = hasattr(self.spec, "train") and len(self._given()) < len(self.model.labels)
        if is_open:
            found = thresholds.fitted(_chances(outputs), truth)
            self._fitted = dict(zip(self.model.labels, found, strict=True)) | self._given()
        predicted = [set(prediction["labels"]) for prediction in self.decode(encoded, outputs)]
        pairs = list(zip(predicted, (set(record["labels"]) for record in encoded.records), strict=True))
        right, given, expected = (
            Counter(label for labels in sets for label in labels)
            for sets in ((ours & theirs for ours, theirs in pairs), *zip(*pairs, strict=True))
        )
        classes, logits = metrics.class_scores(right, given, expected), np.concatenate(outputs)
        return Scores(
            metrics={
                "micro_f1": metrics.class_score(right.total(), given.total(), expected.total()).f1,
                "macro_f1": float(np.mean([score.f1 for score in classes.values()] or [0])),
                "exact_match": float(np.mean([ours == theirs for ours, theirs in pairs])),
                "loss": float(np.logaddexp(0, np.where(truth, -logits, logits)).mean(dtype=np.float64)),
            },
            classes=classes,
            fitted={THRESHOLDS: self._fitted} if is_open else {},
        )

    def brief(self, prediction: Prediction) -> tuple[str, float | None]:
        """Its confidence is that of its most doubtful decision."""
        given = prediction["labels"]
        sureness = (score if label in given else 1 - score for label, score in prediction["scores"].items())
        return "; ".join(given), min(sureness)

    def _given(self) -> dict[str, float]:
        asked, labels = self.spec.multi_label.thresholds, self.model.labels
        if not isinstance(asked, dict):
            return {} if asked is None else dict.fromkeys(labels, asked)
        for label in asked.keys() - set(labels):
            raise InputError(f"{THRESHOLDS}: there is no label '{label}'. {suggest(label, labels)}")
        return asked


def _chances(outputs: Sequence[Floats]) -> NDArray[np.float64]:
    chances: NDArray[np.float64] = np.exp(-np.logaddexp(0, -np.concatenate(outputs).astype(np.float64)))
    return chances
