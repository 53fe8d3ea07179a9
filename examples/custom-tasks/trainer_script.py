"""A typical script for transformers' Trainer, with a loss of its own. focal.py and focal.yaml replace it.

python trainer_script.py TRAIN.csv TEST.csv MODEL OUT
"""

import sys

import numpy as np
from datasets import Dataset
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)


class FocalTrainer(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, **_):
        labels = inputs.pop("labels")
        outputs = model(**inputs)
        log_chances = outputs.logits.log_softmax(1).gather(1, labels[:, None])[:, 0]
        loss = (-((1 - log_chances.exp()) ** 2) * log_chances).mean()
        return (loss, outputs) if return_outputs else loss


def compute_metrics(found):
    is_right, labels = found.predictions.argmax(1) == found.label_ids, found.label_ids
    return {"balanced_accuracy": np.mean([is_right[labels == label].mean() for label in set(labels)])}


def main(train_file, test_file, name, out):
    train, test = (Dataset.from_csv(file, cache_dir=f"{out}/cache") for file in (train_file, test_file))
    labels, tokenizer = sorted(set(train["label"])), AutoTokenizer.from_pretrained(name)

    def encoded(row):
        return {
            **tokenizer(row["text"], truncation=True, max_length=128),
            "label": labels.index(row["label"]),
        }

    trainer = FocalTrainer(
        AutoModelForSequenceClassification.from_pretrained(name, id2label=dict(enumerate(labels))),
        TrainingArguments(out, num_train_epochs=3, per_device_train_batch_size=32, learning_rate=5e-5),
        train_dataset=list(map(encoded, train)),
        eval_dataset=list(map(encoded, test)),
        processing_class=tokenizer,
        compute_metrics=compute_metrics,
    )
    trainer.train()
    trainer.save_model()
    return trainer.evaluate()


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
