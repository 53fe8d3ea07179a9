"""Tasks and metrics in plain words. One that is missing here is shown by its name."""

from pydantic import BaseModel, Field

from tunery.specs.registry import lower_is_better


class MetricFacts(BaseModel):
    title: str
    meaning: str
    is_share: bool = Field(description="Whether it is a fraction, and reads best as a percentage.")
    lower_is_better: bool


_SHARES = {
    "accuracy": ("Accuracy", "The share of answers that are right."),
    "macro_f1": ("Macro F1", "How well each class is found, with rare classes counting as much as common."),
    "micro_f1": ("Micro F1", "How well labels are found, counting both misses and false alarms."),
    "f1": ("F1", "How well the answers match, counting both what is missed and what is added."),
    "precision": ("Precision", "The share of what it marks that is right."),
    "recall": ("Recall", "The share of what is there that it finds."),
    "exact_match": ("Exact match", "The share of answers that are wholly right."),
    "token_accuracy": ("Token accuracy", "How often its first guess at a piece of a word is right."),
    "reward_accuracy": ("Reward accuracy", "The share of pairs in which it has moved to the chosen reply."),
    "map": ("mAP", "How well it finds objects, and how tightly its boxes fit."),
    "map_50": ("mAP at 50%", "How well it finds objects, if a rough box is enough."),
    "mean_iou": ("Mean IoU", "How far each class's painted area overlaps the true one."),
    "pixel_accuracy": ("Pixel accuracy", "The share of pixels that get the right class."),
    "wer": ("Word error rate", "Wrong, missed and added words, for each word that was spoken."),
    "cer": ("Character error rate", "Wrong, missed and added letters, for each letter of the transcript."),
    "bleu": ("BLEU", "How many runs of words it shares with the expected text."),
    "rouge_l": ("ROUGE-L", "How much of the expected wording it has, in the same order."),
    "final_number": ("Final number", "The share of replies that end on the right number."),
    "valid_json": ("Valid JSON", "The share of replies that can be parsed."),
    "right_tool": ("Right tool", "The share of replies that call the expected tool."),
    "right_arguments": ("Right arguments", "The share of calls with the expected arguments."),
}
_NUMBERS = {
    "loss": ("Loss", "How far it is from the expected answers. Lower is better."),
    "perplexity": ("Perplexity", "Among how many pieces of words it hesitates. Lower is better."),
    "reward_margin": ("Reward margin", "How far it has moved to the chosen replies."),
    "rmse": ("RMSE", "How far its numbers are off, with large errors counting more. Lower is better."),
    "mae": ("Mean error", "How far its numbers are off, on average. Lower is better."),
    "r2": ("R²", "1 if it is always right, and 0 if it is no better than guessing the average."),
    "spearman": ("Rank correlation", "1 if it puts the examples in the true order, and 0 by chance."),
}
TASK_MEANINGS = {
    "text-classification": "Sorts each text into one class.",
    "multi-label-classification": "Gives each text all the labels that apply.",
    "text-regression": "Gives each text a number.",
    "token-classification": "Marks names, places and other entities in a text.",
    "question-answering": "Finds the answer to a question in a passage.",
    "text-to-text": "Rewrites a text, as in a summary or a translation.",
    "chat": "Replies in a conversation.",
    "preference": "Learns to prefer the better of two replies.",
    "language-modeling": "Continues a text.",
    "masked-language-modeling": "Fills in the gaps that [MASK] leaves in a text.",
    "image-classification": "Sorts each image into one class.",
    "object-detection": "Draws a box around each object in an image.",
    "semantic-segmentation": "Gives each pixel of an image a class.",
    "speech-recognition": "Writes down what is said in a recording.",
}


def metric_facts(name: str) -> MetricFacts:
    title, meaning = _SHARES.get(name) or _NUMBERS.get(name) or (name, "")
    return MetricFacts(
        title=title, meaning=meaning, is_share=name in _SHARES, lower_is_better=lower_is_better(name)
    )
