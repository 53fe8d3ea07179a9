"""Plain transformers against llama.cpp's chat route, which is given only the GGUF file and the messages."""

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
    server, same = LlamaServer(Path(job["file"]), 1024), Counter({"token ids": 0, "greedy text": 0})
    for messages in job["prompts"]:
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        ids = inputs["input_ids"][0].tolist()
        written = network.generate(**inputs, do_sample=False, max_new_tokens=REPLY_TOKENS)[0, len(ids) :]
        prompt = server.call("apply-template", messages=messages)["prompt"]
        same["token ids"] += server.call("tokenize", content=prompt, add_special=True)["tokens"] == ids
        reply = server.call("v1/chat/completions", messages=messages, temperature=0, max_tokens=REPLY_TOKENS)
        ours = tokenizer.decode(written, skip_special_tokens=True)
        same["greedy text"] += reply["choices"][0]["message"]["content"].strip() == ours.strip()
    server.close()
    return dict(same)
