// Asks a model from the page. The fields are the task's `inputs`.
import { fill, h } from "../views/dom.js";
import { sentence } from "../views/format.js";
import { card, warningsView } from "../views/parts.js";
import { answerView, inputView } from "../views/records.js";
import { post } from "./api.js";
import { taskOrText } from "./catalogue.js";
import { chatView } from "./chat.js";
import { field, form } from "./forms.js";
import { button, waiting } from "./widgets.js";

async function embedded(file) {
  const reader = new FileReader();
  reader.readAsDataURL(file);
  await new Promise((resolve) => reader.addEventListener("loadend", resolve));
  // A file that the browser cannot show may still be one that the server can read.
  const bitmap = await createImageBitmap(file).catch(() => null);
  return { name: file.name, url: reader.result, width: bitmap?.width, height: bitmap?.height };
}

async function recordOf(values) {
  const read = async ([name, value]) => [name, value instanceof File ? await embedded(value) : value];
  return Object.fromEntries(await Promise.all(Object.entries(values).map(read)));
}

function predictView({ inputs, media, example }, ready, examples) {
  const inputField = (name) => {
    const kind =
      name === media ? { type: "file", accept: `${name}/*` } : { rows: 3, placeholder: example[name] };
    return field({ name, label: sentence(name), required: true, ...kind });
  };
  const answer = h("div.answer", { role: "status" }, h("p.muted", "The model's answer appears here."));

  async function work(values) {
    const tell = (text) => fill(answer, waiting(text));
    try {
      const [record, name] = await Promise.all([recordOf(values), ready(tell)]);
      tell("Asking…");
      const input = Object.fromEntries(
        Object.entries(record).map(([key, value]) => [key, value.url ?? value]),
      );
      const began = performance.now();
      const reply = await post(`models/${encodeURIComponent(name)}/predict`, { inputs: [input] });
      const [prediction] = reply.predictions;
      // Tags are for the words of the text, which the server splits at spaces.
      if (prediction.tags) record.tokens = record.text.trim().split(/\s+/);
      fill(
        answer,
        media && inputView(record, prediction),
        answerView(record, prediction),
        warningsView(reply.warnings ?? []),
        h("small.muted", `Answered in ${Math.round(performance.now() - began)} ms`),
      );
    } catch (error) {
      fill(answer, h("p.muted", "There was no answer."));
      throw error;
    }
  }

  let used = 0;
  const takeExample = () => {
    const record = examples[used++ % examples.length];
    inputs.forEach((name) => (asking.elements[name].value = record[name] ?? record.tokens?.join(" ") ?? ""));
  };
  const hasExamples = examples.length > 0 && !media;
  const asking = form({ submit: "Predict", work }, ({ problem, submit }) => [
    inputs.map(inputField),
    problem,
    h("div.row", submit, hasExamples && button("", "Use an example", takeExample)),
  ]);
  asking.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) asking.requestSubmit();
  });
  return h("div.columns", asking, answer);
}

/** `ready(tell)` gives the name of a deployment that answers, and tells what it is waiting for. */
export function playground({ task, ready, text, examples = [] }) {
  const facts = taskOrText(task);
  const view = facts.chats ? chatView(ready) : predictView(facts, ready, examples);
  const element = card({ title: "Try it", text }, view);
  element.classList.add("playground");
  return element;
}
