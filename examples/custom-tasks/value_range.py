"""A number with its likely range: four of five true values should lie between `low` and `high`."""

from statistics import fmean

import tunery

QUANTILES = (0.5, 0.1, 0.9)  # of value, low and high


class ValueRange(tunery.CustomTask):
    like = "text-regression"
    outputs = ("low", "high")
    metrics = ("pinball", "coverage")
    lower_is_better = ("pinball",)

    def loss(self, outputs, targets):
        """The pinball loss. An error on one side costs as much as the share that should lie on the other."""
        errors, quantiles = targets[:, None] - outputs, outputs.new_tensor(QUANTILES)
        return (errors * (quantiles - (errors < 0).float())).mean(1)

    def predict(self, outputs, labels):
        """Nothing keeps the three in order."""
        return dict(zip(("low", "value", "high"), sorted(outputs), strict=True))

    def score(self, records, predictions):
        pairs = [(record["value"], found) for record, found in zip(records, predictions, strict=True)]
        errors = [
            (true - found[name], quantile)
            for true, found in pairs
            for name, quantile in zip(("value", "low", "high"), QUANTILES, strict=True)
        ]
        return {
            "pinball": fmean(error * (quantile - (error < 0)) for error, quantile in errors),
            "coverage": fmean(found["low"] <= true <= found["high"] for true, found in pairs),
        }
