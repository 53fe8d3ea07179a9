"""The model card: what the model does, how well, and how to load it without tunery."""

import json
import shlex
from pathlib import Path

from tunery.actions.cards import as_text, new_model
from tunery.presets.catalogue import preset_for
from tunery.specs.registry import (
    CHAT,
    LANGUAGE_MODELING,
    MASKED_LANGUAGE_MODELING,
    SEMANTIC_SEGMENTATION,
    SPEECH_RECOGNITION,
    TASKS,
    TEXT_TO_TEXT,
    model_task,
)
from tunery.specs.results import TrainResult
from tunery.tasks.codec import codec_of

_PIPELINES = {
    CHAT: "text-generation",
    LANGUAGE_MODELING: "text-generation",
    MASKED_LANGUAGE_MODELING: "fill-mask",
    SEMANTIC_SEGMENTATION: "image-segmentation",
    SPEECH_RECOGNITION: "automatic-speech-recognition",
    TEXT_TO_TEXT: "text2text-generation",
}


def model_card(result: TrainResult, kind: str, labels: list[str], data_name: str) -> str:
    parent, is_lora = result.spec["model"] or "", result.spec["method"] != "full"
    parent = preset.repository if (preset := preset_for(parent)) else parent
    is_local = Path(parent).is_absolute()
    origin = f"Tuned with tunery from {as_text(Path(parent).name if is_local else parent)}"
    origin = origin if parent else f"A new {new_model(result)}, trained with tunery"
    facts, outputs = TASKS[result.task], codec_of(result.task).output_names(labels)
    pipeline = (
        "text-classification" if facts.reads_whole else _PIPELINES.get(model_task(result.task), result.task)
    )
    lines = [
        "---",
        f"library_name: {'peft' if is_lora else 'transformers'}",
        f"pipeline_tag: {pipeline}",
        *([] if is_local or not parent else [f"base_model: {json.dumps(parent)}"]),
        "tags: [tunery]",
        "---",
        f"# A model for {result.task}",
        "",
        f"{origin} on "
        f"{result.train_examples:,} examples of {as_text(data_name)}, for {result.best_step:,} steps "
        f"({result.spec['method']}). `tunery.json` has every setting.",
        *([f"It was taught by {as_text(Path(result.teacher).name)}."] if result.teacher else []),
        "",
        "## Scores",
        *_scores(result),
        *(f"\n![{Path(name).stem}]({name})" for name in result.pictures),
        *_samples(result),
        "",
        "## Use",
        "```python",
        *(_loading_for_images(kind) if facts.sees else _loading(kind, bool(labels), outputs, is_lora)),
        "```",
        f"Or: `{shlex.join(('tunery', 'predict', 'FOLDER', *facts.example))}`",
        *_beside_the_weights(result),
    ]
    if labels:
        lines += ["", "## Labels", *(f"- {index}: {as_text(label)}" for index, label in enumerate(labels))]
    if result.warnings:
        lines += ["", "## Warnings", *(f"- {as_text(warning)}" for warning in result.warnings)]
    return "\n".join(lines) + "\n"


def _scores(result: TrainResult) -> list[str]:
    if not result.metrics:
        return ["No rows were held out, so the model has not been scored."]
    return [
        f"On {result.eval_examples:,} rows that also picked the best checkpoint.",
        "",
        "| metric | before | after |",
        "|---|---|---|",
        *(
            f"| {as_text(name)} | {result.metrics_before.get(name, float('nan')):.4f} | {value:.4f} |"
            for name, value in result.metrics.items()
        ),
    ]


def _beside_the_weights(result: TrainResult) -> list[str]:
    """What another program must do itself, to answer as tunery does."""
    lines = []
    if prefix := result.spec.get("seq2seq", {}).get("prefix"):
        lines += ["", f"Put {as_text(json.dumps(prefix))} before every input."]
    if result.spec.get("multi_label", {}).get("thresholds"):
        lines += ["", "A label is given where its sigmoid reaches `multi_label.thresholds` in `tunery.json`."]
    return lines


def _samples(result: TrainResult) -> list[str]:
    lines = ["", "## Samples"] if result.samples else []
    for sample in result.samples:
        lines += [f"- **{as_text(sample.prompt)}** → {as_text(sample.text)}"]
    return lines


def _loading_for_images(kind: str) -> list[str]:
    return [
        f"from transformers import AutoImageProcessor, AutoModelFor{kind}",
        "",
        'processor = AutoImageProcessor.from_pretrained("FOLDER")',
        f'model = AutoModelFor{kind}.from_pretrained("FOLDER")',
    ]


def _loading(kind: str, has_labels: bool, outputs: list[str], is_lora: bool) -> list[str]:
    library, auto = (
        ("peft", f"AutoPeftModelFor{kind}") if is_lora else ("transformers", f"AutoModelFor{kind}")
    )
    auto = "AutoPeftModel" if is_lora and kind == "SpeechSeq2Seq" else auto
    imports = [f"from {library} import {auto}", "from transformers import AutoTokenizer", ""]
    tokenizer = 'tokenizer = AutoTokenizer.from_pretrained("FOLDER")'
    if not (is_lora and outputs):
        return [*imports, tokenizer, f'model = {auto}.from_pretrained("FOLDER")']
    return [
        "import json, pathlib",
        *imports,
        tokenizer,
        "# The adapter holds the head, but PEFT takes its size and its labels from the caller.",
        'labels = json.loads(pathlib.Path("FOLDER/tunery.json").read_text())["labels"]'
        if has_labels
        else f"labels = {outputs!r}",
        f"model = {auto}.from_pretrained(",
        '    "FOLDER",',
        "    id2label=dict(enumerate(labels)),",
        "    pad_token_id=tokenizer.pad_token_id,",
        "    ignore_mismatched_sizes=True,",
        ")",
    ]
