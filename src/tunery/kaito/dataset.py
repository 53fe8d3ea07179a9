"""The examples: `tuning.input`, `DatasetConfig` and `DataCollator`."""

from tunery.kaito.draft import Draft
from tunery.kaito.fields import Fields
from tunery.specs.registry import CHAT, LANGUAGE_MODELING
from tunery.storage.addresses import without_secrets

# A decoder has no mask token, so KAITO turns masking off whatever these say.
_MASKING = ("mlm", "mlm_probability", "mask_replace_prob", "random_replace_prob", "whole_word_mask", "seed")


def translate(config: Fields, draft: Draft) -> None:
    dataset, arguments = config.part("DatasetConfig"), config.part("TrainingArguments")
    _task_and_columns(dataset, arguments, draft)
    _loss(arguments, draft)
    _split(dataset, arguments, draft)
    draft.pass_over(dataset, "dataset_extension")
    draft.pass_over(config.part("DataCollator"), *_MASKING, "pad_to_multiple_of", "return_tensors")


def address(source: Fields, dataset: Fields, draft: Draft, has_data: bool) -> str | None:
    urls, path = source.words("urls"), dataset.get_or("dataset_path", "")
    named = [key for key in ("urls", "image", "volumeSource") if source.raw(key)]
    draft.pass_over(source, "name", "imagePullSecrets")
    if has_data:
        for key in named:
            draft.warn(f"{source.path(key)} is not read, because other data was given.")
        draft.pass_over(dataset, "dataset_path")
        return None

    # KAITO downloads every address, and then reads just one file.
    chosen = [url for url in urls if not path or _file_name(url) == _file_name(path)]
    if len(named) > 1:
        draft.refuse(source, named[0], f"cannot go with {named[1]}. Keep one, or give DATA.")
    elif named and not urls:
        draft.refuse(source, named[0], "cannot be read by tunery. Copy the data out, and give it as DATA.")
    elif not urls:
        draft.refuse(source, "urls", "is missing. Add it, or give DATA.")
    elif not chosen:
        draft.refuse(dataset, "dataset_path", "is none of the files in tuning.input.urls. Give it as DATA.")
    elif len(chosen) > 1:
        complaint = (
            f"has {len(chosen)} files, of which KAITO reads any one. Keep one, or download them to a "
            "folder and give that as DATA."
        )
        draft.refuse(source, "urls", complaint)
    elif not chosen[0].startswith(("http://", "https://")):
        draft.refuse(source, "urls", "takes http:// and https:// addresses. Give anything else as DATA.")
    else:
        if len(urls) > 1:
            draft.warn(f"Of {source.path('urls')}, only the one that dataset_path names is read.")
        return chosen[0]
    return None


def _file_name(place: str) -> str:
    return (without_secrets(place) if "://" in place else place).rstrip("/").rpartition("/")[2]


def _task_and_columns(dataset: Fields, arguments: Fields, draft: Draft) -> None:
    """The task is always set: KAITO trains a model to write, and a label column must not make it classify."""
    messages, prompt, response = (
        (dataset, f"{field}_column") for field in ("messages", "context", "response")
    )
    text = (arguments, "dataset_text_field")
    given = [(fields, key) for fields, key in (messages, prompt, response, text) if fields.get(key, str)]
    if messages in given:
        task, columns = CHAT, {"messages": messages}
    elif prompt in given:
        task, columns = CHAT, {"prompt": prompt, "response": response}
    elif given:
        task, columns = LANGUAGE_MODELING, {"text": given[0]}
    else:
        task, columns = CHAT, {}
    draft.set("task", task, dataset, "messages_column")
    used = columns if draft["task"] == task else {}
    for field, (fields, key) in used.items():
        draft.set(f"data.columns.{field}", fields.get(key, str) or "text", fields, key)
    for fields, key in given:
        if (fields, key) not in used.values():
            draft.pass_over(fields, key)


def _loss(arguments: Fields, draft: Draft) -> None:
    asked = {key: arguments.get(key, bool) for key in ("assistant_only_loss", "completion_only_loss")}
    if draft["task"] != CHAT:
        draft.pass_over(arguments, *asked)
    elif asked["assistant_only_loss"] or asked["completion_only_loss"]:
        return
    elif refused := [key for key, value in asked.items() if value is False]:
        complaint = "cannot be false: tunery learns only a conversation's replies. Remove it."
        draft.refuse(arguments, refused[0], complaint)
    else:
        draft.warn(
            "The data is read as conversations, and only the replies are learnt. KAITO learns the prompts "
            "too, so its loss is not comparable. For plain text, add --task language-modeling."
        )


def _split(dataset: Fields, arguments: Fields, draft: Draft) -> None:
    share = dataset.get_or("train_test_split", 0.8)
    if 0.1 <= share <= 1:
        draft.set("eval.holdout", round(1 - share, 10), dataset, "train_test_split")
    else:
        complaint = f"cannot be {share:g}. It is the share to train on: make it from 0.1 to 1."
        draft.refuse(dataset, "train_test_split", complaint, unless="eval.holdout")
    if not arguments.get("load_best_model_at_end", bool) and draft["eval.holdout"]:
        draft.warn(
            "tunery keeps the model that scores best on the held-out rows, where KAITO keeps the last. "
            f"With {dataset.path('train_test_split')} 1, none are held out."
        )
    for fields in (dataset, arguments):
        if fields.get("shuffle_dataset", bool) is False:
            draft.warn(f"{fields.path('shuffle_dataset')} is not honoured: every epoch is shuffled.")
    for fields, key in ((dataset, "shuffle_seed"), (arguments, "data_seed")):
        if fields.get(key, int) not in (None, draft["seed"]):
            draft.warn(f"{fields.path(key)} is not honoured: one seed, {draft['seed']}, decides everything.")
