"""Plain transformers against llama.cpp's chat route, which is given only the GGUF file and the messages."""

import copy
from collections import Counter
from pathlib import Path

from benchmarks.processes import Json

REPLY_TOKENS = 32


def run(job: Json, _: Path) -> Json:
    import torch
    import transformers

    from tunery.runtimes.llama_server import LlamaServer

    network = transformers.AutoModelForCausalLM.from_pretrained(job["source"], dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["source"])
    rounded = copy.deepcopy(network).requires_grad_(False)
    for weight in rounded.parameters():  # As the file has them. The arithmetic stays in fp32.
        weight.copy_(weight.half() if weight.ndim > 1 else weight)
    server, gaps = LlamaServer(Path(job["file"]), 1024), []
    same = Counter({"token ids": 0, "greedy text": 0, "rounded": 0})
    for messages in job["prompts"]:
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        ids = inputs["input_ids"][0].tolist()
        written = network.generate(**inputs, do_sample=False, max_new_tokens=REPLY_TOKENS)[0, len(ids) :]
        prompt = server.call("apply-template", messages=messages)["prompt"]
        same["token ids"] += server.call("tokenize", content=prompt, add_special=True)["tokens"] == ids
        reply = server.call("v1/chat/completions", messages=messages, temperature=0, max_tokens=REPLY_TOKENS)
        ours = tokenizer.decode(written, skip_special_tokens=True)
        theirs = reply["choices"][0]["message"]["content"].strip()
        of_rounded = rounded.generate(**inputs, do_sample=False, max_new_tokens=REPLY_TOKENS)[0, len(ids) :]
        same["rounded"] += theirs == tokenizer.decode(of_rounded, skip_special_tokens=True).strip()
        if theirs == ours.strip():
            same["greedy text"] += 1
            continue
        # How near a tie it was where they part.
        texts = (tokenizer.decode(written[: count + 1]).lstrip() for count in range(len(written)))
        agreed = sum(map(theirs.startswith, texts))
        with torch.inference_mode():
            best = network(torch.tensor([ids + written[:agreed].tolist()])).logits[0, -1].topk(2).values
        gaps.append(float(best[0] - best[1]))
    server.close()
    return {**same, "gaps": gaps}
