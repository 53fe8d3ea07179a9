"""Inputs of many lengths, for comparing an export with its source whether or not there is data."""

from itertools import cycle, islice

from tunery.data.dataset import Dataset
from tunery.specs.registry import CHAT, TASKS
from tunery.tasks.codec import codec_of

_TEXT = (
    "I ordered a new card on 3 March 2021, and it still hasn't arrived. Could you tell me where it is? "
    "Maria Lopez moved from Lisbon to Toronto in 1998, where she opened a small café with her brother. "
    "The film was slow at first, but the ending was wonderful! Water boils at 100 degrees at sea level, "
    "and at about 70 on top of Mount Everest. Please send the bill for $1,250.50 to Acme Ltd by Friday."
)
_WORDS, _MOST_WORDS, _MOST_REPLY_WORDS = (1, 4, 9, 14, 22, 37, 75), 400, 9
_MADE_UP = 4


def probes_for(task: str, max_length: int) -> Dataset:
    """The last one fills the model's length, unless that is very long."""
    codec, words = codec_of(task), _TEXT.split()
    if codec.sees or TASKS[task].seq2seq:
        return codec.dataset_of(task, map(codec.made_up_input, range(_MADE_UP)))
    # A chat's prompt must leave room for its reply.
    longest = min(max_length // 6 if task == CHAT else max_length, _MOST_WORDS)
    rows = []
    for number, count in enumerate((*(count for count in _WORDS if count < longest), max(longest, 1))):
        text = " ".join(islice(cycle(words), 11 * number, 11 * number + count))
        brief = " ".join(words[5 * number :][: min(count, _MOST_REPLY_WORDS)])
        texts = (text, brief) if task == CHAT else (brief, text)
        rows.append(dict(zip(codec.text_fields, texts[-len(codec.text_fields) :], strict=True)))
    return codec.dataset_of(task, rows)
