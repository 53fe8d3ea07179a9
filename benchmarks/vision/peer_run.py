"""A plain Trainer script for image classification, with transformers' defaults but for the batch and warm-up.

Its images are decoded once beforehand, and the time that it spends on scoring is not counted.
"""

import base64
import io
import json
import time
from pathlib import Path
from typing import Any

from benchmarks.processes import Json


def run(job: Json, out: Path) -> Json:
    began = time.perf_counter()
    import transformers
    from PIL import Image

    size = {"height": job["side"], "width": job["side"]}
    processor = transformers.AutoImageProcessor.from_pretrained(job["model"], size=size, do_center_crop=False)
    parts = [
        [json.loads(line) for line in Path(job[part]).read_text().splitlines()] for part in ("train", "test")
    ]
    labels = sorted({row["label"] for row in parts[0]})

    def example(row: Json) -> Json:
        image = Image.open(io.BytesIO(base64.b64decode(row["image"].partition(",")[2])))
        pixels = processor(image, return_tensors="pt")["pixel_values"][0]
        return {"pixel_values": pixels, "labels": labels.index(row["label"])}

    epochs: list[Json] = []

    class Curve(transformers.TrainerCallback):
        scoring = 0.0

        def on_evaluate(self, *_: Any, metrics: Json, **__: Any) -> None:
            self.scoring += metrics["eval_runtime"]
            epochs.append(
                {"accuracy": metrics["eval_accuracy"], "seconds": time.perf_counter() - began - self.scoring}
            )

    transformers.set_seed(0)
    model = transformers.AutoModelForImageClassification.from_pretrained(
        job["model"], num_labels=len(labels), ignore_mismatched_sizes=True
    )
    arguments = transformers.TrainingArguments(
        str(out),
        use_cpu=True,
        per_device_train_batch_size=32,
        per_device_eval_batch_size=32,
        warmup_steps=0.1,
        eval_strategy="epoch",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    train, test = ([example(row) for row in part] for part in parts)
    transformers.Trainer(
        model,
        arguments,
        train_dataset=train,
        eval_dataset=test,
        compute_metrics=lambda found: {"accuracy": (found.predictions.argmax(1) == found.label_ids).mean()},
        callbacks=[Curve()],
    ).train()
    return {"epochs": epochs}
