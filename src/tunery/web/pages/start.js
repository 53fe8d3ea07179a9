// The first step of a new model: its data.
import { list } from "../app/api.js";
import { catalogue } from "../app/catalogue.js";
import { dropZone } from "../app/uploading.js";
import { go, heading, pathTo } from "../app/widgets.js";
import { h } from "../views/dom.js";
import { counted, sentence } from "../views/format.js";
import { card } from "../views/parts.js";

const STEPS = ["Add examples", "Check the plan", "Train", "Try and deploy"];

export const stepsView = (current) =>
  h(
    "ol.steps",
    { "aria-label": "Steps" },
    STEPS.map((title, place) =>
      h(place < current ? "li.done" : "li", { "aria-current": place === current && "step" }, title),
    ),
  );

export async function startPage() {
  const ready = (await list(["datasets"], { limit: 20 })).filter(({ task }) => task).slice(0, 4);
  const datasetChoice = ({ id, name, version, task, examples }) =>
    h(
      "li",
      h(
        "a",
        { href: pathTo(["start", id]) },
        h("strong", `${name}:${version}`),
        h("span", [sentence(task), examples && counted(examples, "example")].filter(Boolean).join(" · ")),
      ),
    );
  const taskEntry = ({ name, meaning }) =>
    h("li", h("div", h("strong", sentence(name)), h("span", meaning || "From an installed package.")));
  return [
    heading({
      title: "Make a model from your examples",
      text: "Show it what you want, and it learns to do the same.",
    }),
    stepsView(0),
    dropZone((dataset) => go(["start", dataset.id])),
    ready.length > 0 && card("Or use data that is already here", h("ul.choices", ready.map(datasetChoice))),
    card(
      { title: "What it can learn", text: "You need not choose. The task is recognised from your examples." },
      h("ul.choices", catalogue.tasks.map(taskEntry)),
    ),
  ];
}
