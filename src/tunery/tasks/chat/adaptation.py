"""Gives the model a template that it can learn, and makes sure that it stops where replies end."""

from collections.abc import Iterable

import torch
from torch.nn import functional as F

from tunery.engine.weights import LoadedModel
from tunery.specs.errors import some
from tunery.specs.records import Record
from tunery.tasks.chat import templates

_ALIKE = 0.95
_EXPECTS_THE_END = 0.01


def adapt(
    model: LoadedModel, wanted: str | None, records: Iterable[Record], frozen_embeddings: bool
) -> list[str]:
    """The template and the stop tokens are saved with the model, so other programs agree with tunery."""
    tokenizer = model.tokenizer
    warnings = templates.make_usable(tokenizer, wanted)
    if frozen_embeddings and (untrained := _untrained_marks(model)):
        tokenizer.chat_template = templates.PLAIN
        warnings.append(
            f"The model was never trained on its chat tokens ({some(untrained)}), and their embeddings are "
            "frozen, so a plain template is used instead. With method=full they would be trained."
        )
    warnings += templates.add_tools(tokenizer, records)
    settings = model.network.generation_config
    earlier = settings.eos_token_id if isinstance(settings.eos_token_id, list) else [settings.eos_token_id]
    stops = dict.fromkeys([templates.end_of_turn(tokenizer), tokenizer.eos_token_id, *earlier])
    settings.eos_token_id = [stop for stop in stops if stop is not None and stop < len(tokenizer)]
    return warnings


@torch.no_grad()
def _untrained_marks(model: LoadedModel) -> list[str]:
    """Tokens that never occurred in training end up with almost the same row, or with one near zero.

    A model that already ends a reply with such a token has learned it, whatever its row looks like.
    """
    tokenizer, network = model.tokenizer, model.network
    exchange, after = templates.around_a_reply(tokenizer)
    table = network.get_output_embeddings().weight
    added = [number for number in tokenizer.added_tokens_decoder if number < len(table)]
    usual_norm = table[:: max(len(table) // 1000, 1)].float().norm(dim=1).median()

    def looks_untrained(token: int) -> bool:
        row, others = table[token].float(), table[[other for other in added if other != token]].float()
        return bool(row.norm() < 0.01 * usual_norm or (F.cosine_similarity(others, row[None]) > _ALIKE).any())

    marks = dict.fromkeys(
        token for token in templates.marks_in(tokenizer, exchange + after) if token < len(table)
    )
    suspects = [token for token in marks if token != tokenizer.bos_token_id and looks_untrained(token)]
    if not suspects or tokenizer.chat_template.endswith(templates.PLAIN):
        return []
    ids = torch.tensor([tokenizer.encode(exchange, add_special_tokens=False)], device=table.device)
    chance = network(input_ids=ids).logits[0, -1].float().softmax(0)[templates.end_of_turn(tokenizer)]
    return [] if chance > _EXPECTS_THE_END else list(tokenizer.convert_ids_to_tokens(suspects))
