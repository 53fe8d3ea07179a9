"""The names that people give to columns, for each field of a record, likeliest first."""

import re

NAMES: dict[str, list[str]] = {
    field: names.split()
    for field, names in {
        "text": "text texts sentence review review_text utterance tweet comment comment_text message content "
        "body document query question description headline title input prompt",
        "label": "label labels category class intent sentiment target topic gold_label label_text label_name "
        "emotion polarity tag rating stars",
        "tokens": "tokens words",
        "tags": "tags ner_tags ner labels label",
        "id": "id qid question_id idx index",
        "question": "question query",
        "context": "context passage paragraph",
        "answers": "answers answer answer_text answers_text",
        "answer_start": "answer_start answers_answer_start start",
        "is_impossible": "is_impossible",
        "messages": "messages conversations conversation contents",
        "tools": "tools functions",
        "system": "system system_prompt",
        "history": "history",
        "prompt": "instruction prompt question query input problem user human",
        "response": "response completion output answer solution reply assistant",
        "chosen": "chosen preferred_output preferred_completion chosen_response response_chosen",
        "rejected": "rejected non_preferred_output non_preferred_completion "
        "rejected_response response_rejected",
    }.items()
}
_EVERYDAY_NAMES = {
    "image": "image img picture photo image_path img_path file_name filename file_path filepath path file "
    "image_file image_name image_url image_id pixel_values",
    "file_name": "file_name filename",
    "objects": "objects",
    "mask": "mask mask_path mask_file_name annotation segmentation label_path",
    "audio": "audio audio_filepath audio_path audio_file wav wav_filename recording file_name filename "
    "file_path filepath path file",
    "transcript": "text transcription transcript sentence normalized_text",
    "labels": "labels tags categories topics genres classes emotions intents",
    "value": "value score similarity relatedness price amount grade age",
    "source": "source src source_text input_text mr meaning_representation article document dialogue",
    "target": "target tgt targets target_text ref refs reference references human_reference summary "
    "highlights translation",
}
TEXT_PAIRS = [
    ("text", "text_pair"),
    ("sentence1", "sentence2"),
    ("sentence_1", "sentence_2"),
    ("sentence_a", "sentence_b"),
    ("text1", "text2"),
    ("text_1", "text_2"),
    ("text_a", "text_b"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("question", "passage"),
    ("question", "answer"),
    ("query", "passage"),
    ("prompt", "response"),
    ("prompt", "completion"),
    ("text", "hypothesis"),
]
_KNOWN = {name for names in [*NAMES.values(), *TEXT_PAIRS] for name in names}
# A line of prose may be "photo" or "score", so only the likeliest of these tell a header.
_KNOWN |= {"image", "image_path", "file_name", "filename", "audio_filepath", "transcription", "transcript"}
_KNOWN |= {"source", "value", "mr", "ref"}
NAMES |= {field: names.split() for field, names in _EVERYDAY_NAMES.items()}


def plain_name(name: str) -> str:
    """One spelling for "Review Text", "review-text" and "reviewText"."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r"#\s*$", " no", name))
    return re.sub(r"[\W_]+", "_", words).strip("_").casefold()


def is_known_name(name: str) -> bool:
    return len(name) < 100 and plain_name(name) in _KNOWN
