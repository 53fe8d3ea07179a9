"""One label for each record, whatever the record holds."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tunery.data.dataset import Dataset
from tunery.engine.examples import Floats
from tunery.specs.records import Prediction
from tunery.specs.results import Scores
from tunery.tasks import metrics
from tunery.tasks.codec import Codec, Encoded


class LabelCodec(Codec):
    prediction_fields = {"label": str, "score": float}

    @staticmethod
    def labels_in(dataset: Dataset) -> list[str]:
        return sorted(dataset.labels)

    def decode(self, encoded: Encoded, outputs: Sequence[Floats]) -> list[Prediction]:
        chances = np.exp(metrics.log_softmax(np.concatenate(outputs)))
        return [{"label": self.model.labels[row.argmax()], "score": float(row.max())} for row in chances]

    def score(self, encoded: Encoded, outputs: Sequence[Floats]) -> Scores:
        expected = [record["label"] for record in encoded.records]
        predicted = [prediction["label"] for prediction in self.decode(encoded, outputs)]
        right = Counter(label for label, guess in zip(expected, predicted, strict=True) if label == guess)
        classes = metrics.class_scores(right, Counter(predicted), Counter(expected))
        targets = np.concatenate([example.targets for example in encoded.examples])
        return Scores(
            metrics={
                "accuracy": right.total() / len(expected),
                "macro_f1": float(np.mean([score.f1 for score in classes.values()])),
                "loss": metrics.mean_loss(np.concatenate(outputs), targets),
            },
            classes=classes,
        )

    def brief(self, prediction: Prediction) -> tuple[str, float | None]:
        return prediction["label"], prediction["score"]
