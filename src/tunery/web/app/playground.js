// Asks a model from the page. The fields are the task's `inputs`.
import { fill, h } from "../views/dom.js";
import { sentence } from "../views/format.js";
import { card, warningsView } from "../views/parts.js";
import { answerView, fieldsView, inputView } from "../views/records.js";
import { post } from "./api.js";
import { taskNamed } from "./catalogue.js";
import { chatView } from "./chat.js";
import { field, form } from "./forms.js";
import { button, waiting } from "./widgets.js";

export const FILE_FIELDS = ["image", "audio"];
export const inputsOf = (task) => taskNamed(taskNamed(task)?.gives)?.inputs ?? ["text"];

async function embedded(file) {
  const reader = new FileReader();
  reader.readAsDataURL(file);
  await new Promise((resolve) => reader.addEventListener("loadend", resolve));
  // A file that the browser cannot show may still be one that the server can read.
  const bitmap = await createImageBitmap(file).catch(() => null);
  return { name: file.name, url: reader.result, width: bitmap?.width, height: bitmap?.height };
}

async function recordOf(values) {
  const valueOf = (name, value) =>
    value instanceof File ? embedded(value) : name === "tokens" ? value.trim().split(/\s+/) : value;
  const pairs = Object.entries(values).map(async ([name, value]) => [name, await valueOf(name, value)]);
  return Object.fromEntries(await Promise.all(pairs));
}

function inputField(name) {
  const label = name === "tokens" ? "Text" : sentence(name);
  const kind = FILE_FIELDS.includes(name) ? { type: "file", accept: `${name}/*` } : { rows: name === "question" ? 1 : 3 };
  return field({ name, label, required: true, ...kind });
}

function predictView(inputs, ready, examples) {
  const answer = h("div.answer", { role: "status" }, h("p.muted", "The model's answer appears here."));

  async function work(values) {
    const tell = (text) => fill(answer, waiting(text));
    try {
      const [record, name] = await Promise.all([recordOf(values), ready(tell)]);
      tell("Asking…");
      const input = Object.fromEntries(Object.entries(record).map(([key, value]) => [key, value.url ?? value]));
      const began = performance.now();
      const reply = await post(`models/${encodeURIComponent(name)}/predict`, { inputs: [input] });
      const [prediction] = reply.predictions;
      fill(answer,
        "image" in record && inputView(record, prediction),
        "audio" in record && fieldsView({ audio: record.audio }),
        h("div", answerView(record, prediction)),
        warningsView(reply.warnings ?? []),
        h("small.muted", `Answered in ${Math.round(performance.now() - began)} ms`));
    } catch (error) {
      fill(answer, h("p.muted", "There was no answer."));
      throw error;
    }
  }

  let used = 0;
  const takeExample = () => {
    const record = examples[used++ % examples.length];
    inputs.forEach((name) => (asking.elements[name].value = [record[name]].flat().join(" ")));
  };
  const hasExamples = examples.length > 0 && !inputs.some((name) => FILE_FIELDS.includes(name));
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
  const inputs = inputsOf(task);
  const view = inputs.includes("messages") ? chatView(ready) : predictView(inputs, ready, examples);
  const element = card({ title: "Try it", text }, view);
  element.classList.add("playground");
  return element;
}
