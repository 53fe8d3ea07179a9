// The list of registered models, and one of them.
import { get, upload } from "../app/api.js";
import { mainMetric, scoreText } from "../app/catalogue.js";
import { command } from "../app/command.js";
import { checked, versioned } from "../app/data-views.js";
import { deployButton, trialPlayground } from "../app/deploying.js";
import { formDialog, NAME_FIELD } from "../app/forms.js";
import { icon } from "../app/icons.js";
import { pagedList } from "../app/lists.js";
import { can } from "../app/session.js";
import { toastError } from "../app/toasts.js";
import { button, empty, go, heading, link, linkButton, pathTo, reloadPage, waiting } from "../app/widgets.js";
import { h } from "../views/dom.js";
import { sentence } from "../views/format.js";
import { card, warningsView } from "../views/parts.js";
import { settingsView } from "../views/report.js";
import { scoresView } from "../views/scores.js";
import { assetColumns, assetHeading, versionsCard } from "./assets.js";

const SCORE = ["Score", ({ metrics }) => scoreText(metrics) ?? "–", "wraps"];

function askForModel() {
  formDialog({
    title: "Upload a model",
    text: "Only safetensors weights, configs, tokenizer files and licences are kept.",
    submit: "Upload",
    fields: [
      NAME_FIELD,
      { name: "file", label: "A zip of its folder", type: "file", accept: ".zip", required: true },
    ],
    command: ({ name, file }) => command(["models", "upload", file?.name ?? "MODEL"], { name }),
    work: ({ name, file }) => upload(["models"], [[file.name, file]], { name }),
    then: (model) => go(["models", model.id]),
  });
}

export async function modelsPage() {
  const start = can("member") && linkButton("#/start", "primary", "Make a model");
  return [
    heading(
      { title: "Models" },
      can("member") && button("", [icon("upload"), "Upload a model"], askForModel),
    ),
    await pagedList({
      path: ["models"],
      label: "Models",
      columns: assetColumns("models", SCORE),
      nothing: () =>
        empty("models", "No models yet", "A job's model comes here when it is saved or deployed.", start),
    }),
  ];
}

/** From the model that it all began with, to this one. */
function lineageCard(model) {
  const steps = [];
  for (let step = model.lineage; step; step = step.earlier) steps.unshift(step);
  if (!steps.length)
    return card({ title: "Lineage", text: "It was uploaded, so its history is not known here." });
  const origin = (kind, one) =>
    link([one.name ? kind : "jobs", one.id], one.name ? versioned(one) : "a job's output");
  const { inputs: first, spec } = steps[0];
  const stepView = ({ job, action, inputs }) =>
    h(
      "li",
      h("strong", link(["jobs", job], sentence(action))),
      h(
        "p.muted",
        inputs.data && ["On ", origin("datasets", inputs.data)],
        inputs.eval && [", scored on ", origin("datasets", inputs.eval)],
      ),
    );
  return card(
    "Lineage",
    h(
      "ol.lineage",
      h(
        "li",
        h("strong", first.model ? origin("models", first.model) : (spec.model ?? "Nothing")),
        h("p.muted", "The start"),
      ),
      steps.map(stepView),
      h("li", h("strong", versioned(model)), h("p.muted", "This model")),
    ),
  );
}

export async function modelPage({ id }) {
  const model = await get(["models", id]);
  const { task, metrics, lineage } = model;
  const top = assetHeading(
    "models",
    model,
    linkButton(pathTo(["new-job"], { action: "evaluate", model: versioned(model), task }), "", "New job"),
    deployButton({ model: versioned(model), name: model.name }),
  );
  if (model.status === "checking") checked("models", id).then(reloadPage, toastError);
  if (model.status !== "ready") return [top, !model.error && h("div.card", waiting("Checking it…"))];
  return [
    top,
    warningsView(model.warnings),
    Object.keys(metrics).length > 0 && scoresView({ metrics }, mainMetric(metrics)),
    task && can("member") && trialPlayground(model.id, task),
    h("div.columns", lineageCard(model), await versionsCard("models", model, SCORE)),
    lineage && h("details.card", h("summary", "Every setting"), settingsView(lineage.spec)),
  ];
}
