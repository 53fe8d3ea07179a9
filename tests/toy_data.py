"""Seeded examples of each task that a tiny model can learn in a few steps."""

import base64
import io
import random

import numpy as np

TEXT, TOKENS, ANSWERS, CHAT = "text-classification", "token-classification", "question-answering", "chat"
PAIRS = "preference"
LABELS, NUMBERS = "multi-label-classification", "text-regression"
REWRITING, SPEECH = "text-to-text", "speech-recognition"
TASKS = (TEXT, TOKENS, ANSWERS, CHAT)

FILLER = ["the", "one", "was", "near", "over", "with", "some", "very", "old", "new", "here", "today"]
KINDS = {
    "animal": ["cat", "dog", "horse"],
    "colour": ["red", "green", "blue"],
    "fruit": ["apple", "pear", "plum"],
    "tool": ["saw", "drill", "hammer"],
}
SYSTEM = "name the kind of thing in the text with one word"
WORDS = sorted(
    {*FILLER, *KINDS, *SYSTEM.split(), "which", *(word for words in KINDS.values() for word in words)}
)


def records(task, count=48, seed=0, kinds=("animal", "colour", "fruit")):
    generator = random.Random(seed)
    made = []
    for number in range(count):
        kind = kinds[number % len(kinds)]
        words = generator.choices(FILLER, k=generator.randint(4, 14))
        place = generator.randrange(len(words))
        words[place] = generator.choice(KINDS[kind])
        made.append(_record(task, str(number), words, place, kind))
    return made


def _record(task, name, words, place, kind):
    text = " ".join(words)
    if task == TEXT:
        return {"text": text, "label": kind}
    if task == LABELS:
        return {"text": text, "labels": [kind, *(word for word in ("old", "new") if word in words)]}
    if task == NUMBERS:
        return {"text": text, "value": 10.0 * list(KINDS).index(kind) + 0.5 * ("old" in words)}
    if task == REWRITING:
        return {"source": text, "target": f"the {kind}"}
    if task == SPEECH:
        sound = recording(tone(kind, 0.3 + int(name) / 1000))
        return {"audio": f"data:audio/wav;base64,{base64.b64encode(sound).decode()}", "text": kind}
    if task == TOKENS:
        return {"tokens": words, "tags": [f"B-{kind}" if i == place else "O" for i in range(len(words))]}
    if task == ANSWERS:
        answer = {"text": words[place], "start": sum(len(word) + 1 for word in words[:place])}
        return {"id": name, "question": f"which {kind}", "context": text, "answers": [answer]}
    chat = conversation(("system", SYSTEM), ("user", text), ("assistant", kind))
    if task == PAIRS:
        worse = {"role": "assistant", "content": " ".join(words[:3])}
        return {"prompt": chat["messages"][:-1], "chosen": chat["messages"][-1:], "rejected": [worse]}
    return chat


def conversation(*turns):
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


def tone(kind="animal", seconds=0.5, rate=8000):
    """Each kind has its own pitch."""
    times = np.arange(round(seconds * rate)) / rate
    return 0.3 * np.sin(2 * np.pi * 220 * 2 ** list(KINDS).index(kind) * times)


def recording(samples, rate=8000, format="WAV", subtype=None):
    import soundfile

    soundfile.write(content := io.BytesIO(), samples, rate, subtype, format=format)
    return content.getvalue()
