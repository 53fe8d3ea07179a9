"""All that is left of trainer_script.py: its loss and its metric. Its arguments are in focal.yaml."""

from statistics import fmean

import tunery

GAMMA = 2


class FocalClassification(tunery.CustomTask):
    like = "text-classification"
    metrics = ("balanced_accuracy",)

    def loss(self, outputs, targets):
        """From `compute_loss`, without its mean."""
        log_chances = outputs.log_softmax(1).gather(1, targets[:, None])[:, 0]
        return -((1 - log_chances.exp()) ** GAMMA) * log_chances

    def score(self, records, predictions):
        """From `compute_metrics`."""
        hits = {}
        for record, prediction in zip(records, predictions, strict=True):
            hits.setdefault(record["label"], []).append(prediction["label"] == record["label"])
        return {"balanced_accuracy": fmean(map(fmean, hits.values()))}
