"""Made-up English, of which every seed gives another document."""

import random

_JOINTS = ["the", "and", "with", "that", "from", "this", "of", "to"]
_WORDS = (
    "river stone garden window letter market winter summer village doctor teacher engine harbour mountain "
    "forest bridge candle dinner morning evening horse sailor kitchen mirror island valley soldier painter "
    "walked opened carried watched followed painted remembered answered quiet narrow golden heavy gentle"
)
FRENCH = (
    "Le matin, les pêcheurs quittent le port avant que le soleil ne se lève. Ils reviennent le soir avec "
    "leurs filets pleins, et tout le village les attend sur le quai pour acheter du poisson frais."
)
CHINESE = "清晨，渔民们在太阳升起之前离开港口。他们傍晚带着满满的渔网回来，全村的人都在码头上等着买新鲜的鱼。"
CODE = "def fill(grid):\n" + "".join(
    f"    grid[{n}] = {{'x': {n}, 'y': [0, 0]}}\n    reset(grid)\n" for n in range(30)
)


def prose(seed, words=90):
    chance = random.Random(seed)
    chosen = [chance.choice(_WORDS.split() if place % 3 else _JOINTS) for place in range(words)]
    return " ".join(chosen).capitalize() + "."


def corpus(documents=30):
    return [prose(seed) for seed in range(documents)]


def with_copies(documents=40):
    """Rows of which every stage has something to do with."""
    texts = corpus(documents)
    texts += [texts[3], texts[20] + " Again.", "1 + 2 = 3; " * 30, f"{prose(-1)} Ask ann@example.org."]
    return [{"id": number, "text": text} for number, text in enumerate(texts)]


def exchange(question, answer, system=None):
    turns = [("system", system), ("user", question), ("assistant", answer)]
    return {"messages": [{"role": role, "content": content} for role, content in turns if content]}
