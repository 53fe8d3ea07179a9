// Records and predictions. Their fields decide how they look, so a task that is new here still shows.
import { tinted } from "./colours.js";
import { h } from "./dom.js";
import { figure, percent, plain, sentence } from "./format.js";
import { boxesView, maskView, pictureView } from "./pictures.js";

const BOOKKEEPING = ["id", "origin", "confidence", "check_confidence", "label_source", "model_labelled"];
// Of a prediction. Any field beyond these is a task's own, and is listed.
const DETAILS = [
  "id",
  "score",
  "scores",
  "start",
  "entities",
  "classes",
  "shares",
  "finish_reason",
  "language",
  "seconds",
  "segments",
];
const AROUND_AN_ANSWER = 110;

const isEmbedded = (file, kind) => typeof file?.url === "string" && file.url.startsWith(`data:${kind}/`);
const isConversation = (value) => Array.isArray(value) && value.length && value.every((one) => one?.role);
const chip = (label, score) =>
  h("span.chip", tinted(label), plain(label), Number.isFinite(score) && h("small", percent(score)));

export function messageView({ role, content, tool_calls: calls }) {
  const said = [content && plain(content), calls && plain(calls.map((call) => call?.function ?? call))];
  return h(
    role === "user" ? "div.message.own" : "div.message",
    h("small", plain(role)),
    h("p.written", said.filter(Boolean).join("\n")),
  );
}

function valueView(value) {
  if (isEmbedded(value, "image")) return pictureView(value);
  if (isEmbedded(value, "audio"))
    return h("audio", { src: value.url, controls: true, "aria-label": value.name });
  if (isConversation(value)) return h("div.conversation", value.map(messageView));
  return h("p.written", { dir: "auto" }, plain(value?.name ?? value));
}

/** A field's name is shown only where there are several. */
export function fieldsView(record, leftOut = []) {
  const fields = Object.entries(record).filter(([name]) => ![...BOOKKEEPING, ...leftOut].includes(name));
  return fields.map(([name, value]) =>
    h("div.field-value", fields.length > 1 && h("small", sentence(name)), valueView(value)),
  );
}

function entitiesView(tokens, tags) {
  const runs = [];
  tokens.forEach((token, place) => {
    const [tag, last] = [tags[place] ?? "O", runs.at(-1)];
    const label = tag === "O" ? null : tag.slice(2);
    if (last && last.label === label && !tag.startsWith("B")) last.words.push(token);
    else runs.push({ label, words: [token] });
  });
  const runView = ({ label, words }) =>
    label === null ? words.join(" ") : h("mark", tinted(label), words.join(" "), " ", h("small", label));
  return h(
    "p.written.marked",
    runs.map((run) => [runView(run), " "]),
  );
}

function passageView(context, { text, start, score } = {}) {
  if (!text) return h("p.muted", "No answer");
  // Offsets count characters as Python does, and an emoji is two in a string here.
  const [letters, end] = [[...context], start + [...text].length];
  const [from, to] = [Math.max(start - AROUND_AN_ANSWER, 0), end + AROUND_AN_ANSWER];
  return h(
    "p.written.marked",
    from > 0 && "…",
    letters.slice(from, start).join(""),
    h("mark", tinted("answer"), text, score !== undefined && [" ", h("small", percent(score))]),
    letters.slice(end, to).join(""),
    to < letters.length && "…",
  );
}

const maskIn = ({ mask, classes }) => (typeof mask === "string" ? { url: mask, classes } : mask);

// `on` is the input that the answer is drawn on, and that need not be shown again.
const ANSWER_KINDS = [
  { field: "tags", on: "tokens", view: (tokens, { tags }) => entitiesView(tokens, tags) },
  { field: "answers", on: "context", view: (context, { answers }) => passageView(context, answers[0]) },
  {
    field: "answer",
    on: "context",
    view: (context, one) => passageView(context, { ...one, text: one.answer }),
  },
  { field: "objects", on: "image", view: (image, { objects }) => boxesView(image, objects) },
  { field: "mask", on: "image", view: (image, answer) => maskView(image, maskIn(answer)) },
  { field: "label", view: (_, { label, score }) => h("div.chips", chip(label, score)) },
  { field: "labels", view: (_, answer) => labelsView(answer) },
  {
    field: "value",
    view: (_, { value }) => h("p.number", Number.isFinite(value) ? figure(value, 5) : plain(value)),
  },
  { field: "target", view: (_, { target }) => [target].flat().map(valueView) },
  { field: "text", view: (_, { text }) => valueView(text || "(nothing)") },
];

function labelsView({ labels, scores }) {
  const chips = [labels]
    .flat()
    .map((label, place) => chip(label, scores?.[Array.isArray(scores) ? place : label]));
  return h("div.chips", chips.length ? chips : h("span.muted", "No label"));
}

function kindOfAnswer(input, answer) {
  const canDrawOn = (on) => !on || (on === "image" ? isEmbedded(input.image, "image") : on in input);
  // A record's own text is its input, unless that is a recording.
  const isAnswer = (field) => field in answer && (field !== "text" || answer !== input || "audio" in input);
  return ANSWER_KINDS.find(({ field, on }) => isAnswer(field) && canDrawOn(on));
}

/** A label or a prediction, for this input. */
export function answerView(input, answer) {
  const kind = kindOfAnswer(input, answer);
  if (!kind) return fieldsView(answer);
  const isOwn = (name) => answer !== input && name !== kind.field && !DETAILS.includes(name);
  const more = Object.keys(answer)
    .filter(isOwn)
    .map((name) => h("p", `${sentence(name)}: ${plain(answer[name])}`));
  return h("div", kind.view(input[kind.on], answer), more);
}

/** The rest of a record, beside an answer such as this one. */
export function inputView(record, answer = record) {
  const kind = kindOfAnswer(record, answer);
  return fieldsView(record, kind ? [kind.field, kind.on] : []);
}

export function recordView(record) {
  return [
    inputView(record),
    kindOfAnswer(record, record) && answerView(record, record),
    record.model_labelled && h("small.muted", "Model-labelled"),
  ];
}

/** A record with its label beside a prediction. */
export function comparedView(record, prediction) {
  const side = (title, answer) => h("div", h("small", title), answerView(record, answer));
  if (!kindOfAnswer(record, record)) return [fieldsView(record), side("The model says", prediction)];
  return [inputView(record), h("div.sides", side("Labelled", record), side("The model says", prediction))];
}

/** Samples as a grid of cards, which is narrow for images. */
export function samplesView(samples, view) {
  const { image, objects, mask } = samples[0].record;
  const isPair = samples[0].prediction && (objects || mask);
  return h(
    image && !isPair ? "ul.samples.narrow" : "ul.samples",
    samples.map((sample) => h("li", view(sample), h("small.place", { title: sample.place }, sample.place))),
  );
}
