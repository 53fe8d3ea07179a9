"""Compares a prediction with its record. The record's fields say how, so any task with them is covered."""

import base64
from collections import Counter

import numpy as np

from tunery.data.identity import references_in
from tunery.specs.records import Prediction, Record
from tunery.tasks.metrics import rouge_l
from tunery.tasks.object_detection.precision import IN_A_CROWD, OVERLAPS, Boxes, matches
from tunery.tasks.question_answering.matching import match
from tunery.tasks.speech_recognition.error_rates import error_rates
from tunery.tasks.token_classification.entities import entities_in

Pairs = Counter[tuple[str | None, str | None]]
"""How often each true class was taken for each. None stands for no entity or no object."""


class Judge:
    """For fields that no other judge knows."""

    unit, can_be_exact = "rows", True

    def compare(self, record: Record, prediction: Prediction) -> tuple[float, Pairs]:
        """The fault is 0 for a right answer, and more for a worse one."""
        return sum(record[name] != prediction[name] for name in record.keys() & prediction.keys()), Pairs()

    def as_shown(self, prediction: Prediction) -> Prediction:
        return prediction

    def says_something(self, prediction: Prediction) -> bool:
        return all(prediction.get(name, True) for name in ("entities", "objects", "answer", "labels"))


class _Label(Judge):
    def compare(self, record: Record, prediction: Prediction) -> tuple[float, Pairs]:
        pair = record["label"], prediction["label"]
        return (pair[0] != pair[1]) * prediction.get("score", 1), Pairs([pair])


class _Labels(Judge):
    def compare(self, record: Record, prediction: Prediction) -> tuple[float, Pairs]:
        return len({*record["labels"]} ^ {*prediction["labels"]}), Pairs()


class _Value(Judge):
    can_be_exact = False

    def compare(self, record: Record, prediction: Prediction) -> tuple[float, Pairs]:
        return abs(record["value"] - prediction["value"]), Pairs()


class _Tags(Judge):
    unit = "entities"

    def compare(self, record: Record, prediction: Prediction) -> tuple[float, Pairs]:
        expected, found = (
            {(start, end): label for label, start, end in entities_in(one["tags"])}
            for one in (record, prediction)
        )
        pairs = Pairs((expected.get(span), found.get(span)) for span in sorted(expected | found))
        return _mistakes_in(pairs), pairs


class _Answers(Judge):
    def compare(self, record: Record, prediction: Prediction) -> tuple[float, Pairs]:
        overlap = match(prediction["answer"], [answer["text"] for answer in record["answers"]])[1]
        return (1 - overlap) * (1 + prediction["score"]), Pairs()


class _Target(Judge):
    can_be_exact = False

    def compare(self, record: Record, prediction: Prediction) -> tuple[float, Pairs]:
        return 1 - max(rouge_l(prediction["text"], one) for one in references_in(record)), Pairs()


class _Transcript(Judge):
    def compare(self, record: Record, prediction: Prediction) -> tuple[float, Pairs]:
        return error_rates([prediction["text"]], [record["text"]])["wer"], Pairs()


class _Objects(Judge):
    unit = "boxes"

    def compare(self, record: Record, prediction: Prediction) -> tuple[float, Pairs]:
        ours, theirs = prediction["objects"], record["objects"]
        found, truth = (
            Boxes(
                np.reshape([one["box"] for one in objects], (-1, 4)).astype(np.float64),
                np.zeros(len(objects), np.int64),
                np.array([bool(one.get("crowd")) for one in objects], bool),
            )
            for objects in (ours, theirs)
        )
        matched = matches(found, truth, OVERLAPS[:1])[0].tolist()
        pairs = Pairs(
            (theirs[place]["label"] if place >= 0 else None, one["label"])
            for one, place in zip(ours, matched, strict=True)
            if place != IN_A_CROWD
        )
        missed = (one for place, one in enumerate(theirs) if place not in matched and not one.get("crowd"))
        pairs.update((one["label"], None) for one in missed)
        return _mistakes_in(pairs), pairs


class _Mask(Judge):
    unit, can_be_exact = "pixels", False

    def as_shown(self, prediction: Prediction) -> Prediction:
        from tunery.data.images.pictures import picture_of

        picture = picture_of(base64.b64decode(prediction["mask"].partition(",")[2]), "mask")
        return {"mask": {**picture, "classes": prediction["classes"]}}

    def compare(self, record: Record, prediction: Prediction) -> tuple[float, Pairs]:
        from PIL import Image

        from tunery.data.images.masks import classes_of

        names = sorted({name for one in (record, prediction) for name in one["mask"]["classes"].values()})
        truth = classes_of(record["mask"], names).astype(np.int32)
        whole = Image.fromarray(classes_of(prediction["mask"], names).astype(np.int32))
        found = np.asarray(whole.resize(truth.shape[::-1], Image.Resampling.NEAREST))
        counts = np.bincount((truth * len(names) + found)[truth >= 0])
        pairs = Pairs(
            {
                (names[both // len(names)], names[both % len(names)]): int(counts[both])
                for both in np.flatnonzero(counts).tolist()
            }
        )
        return _mistakes_in(pairs) / max(pairs.total(), 1), pairs


# By a field of the record, and one of the prediction.
_JUDGES = {
    ("label", "label"): _Label,
    ("labels", "labels"): _Labels,
    ("value", "value"): _Value,
    ("tags", "tags"): _Tags,
    ("answers", "answer"): _Answers,
    ("target", "text"): _Target,
    ("audio", "text"): _Transcript,
    ("objects", "objects"): _Objects,
    ("mask", "mask"): _Mask,
}


def judge_for(record: Record, prediction_fields: set[str]) -> Judge:
    fitting = (kind for (own, other), kind in _JUDGES.items() if own in record and other in prediction_fields)
    return next(fitting, Judge)()


def _mistakes_in(pairs: Pairs) -> int:
    return sum(count for (expected, found), count in pairs.items() if expected != found)
