// A conversation with a deployment, over OpenAI's protocol.
import { fill, h } from "../views/dom.js";
import { messageView } from "../views/records.js";
import { call, pageSignal, Refusal } from "./api.js";
import { field, form } from "./forms.js";
import { button, waiting } from "./widgets.js";

async function* piecesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let read, rest = ""; !(read = await reader.read()).done;) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const data of lines.filter((line) => line.startsWith("data: {")).map((line) => line.slice(6))) {
      const { error, choices } = JSON.parse(data);
      if (error) throw new Refusal(500, data);
      yield choices[0]?.delta.content ?? "";
    }
  }
}

export function chatView(ready) {
  const talk = h("div.conversation.talk", { role: "log", "aria-label": "Conversation", tabindex: 0 });
  let [messages, stopper] = [[], new AbortController()];

  async function work({ message }) {
    const [turn, reply] = [
      { role: "user", content: message },
      { role: "assistant", content: "" },
    ];
    const signal = AbortSignal.any([pageSignal(), stopper.signal]);
    const place = h("div");
    const show = (view) => {
      fill(place, view);
      talk.scrollTop = talk.scrollHeight;
    };
    fill(talk, [...messages, turn].map(messageView), place).ariaBusy = true;
    try {
      const body = {
        model: await ready((text) => show(waiting(text))),
        messages: [...messages, turn],
        stream: true,
      };
      show(waiting("Writing…"));
      const response = await call("POST", "v1/chat/completions", { body, signal });
      asking.reset();
      for await (const piece of piecesOf(response)) {
        reply.content += piece;
        show(messageView(reply));
      }
      messages.push(turn, reply);
    } finally {
      fill(talk, messages.map(messageView)).ariaBusy = false;
      talk.scrollTop = talk.scrollHeight;
    }
  }

  function clear() {
    stopper.abort();
    [messages, stopper] = [[], new AbortController()];
    fill(talk);
  }

  const onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    asking.requestSubmit();
  };
  const asking = form({ submit: "Send", work }, ({ problem, submit }) => [
    field({ name: "message", label: "Message", rows: 2, required: true, onkeydown }),
    problem,
    h("div.row", submit, button("", "Start again", clear)),
  ]);
  return [talk, asking];
}
