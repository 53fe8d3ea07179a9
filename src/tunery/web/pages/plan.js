// The second step of a new model: what was understood, what will be trained, and the one button.
import { get, post } from "../app/api.js";
import { catalogue } from "../app/catalogue.js";
import { jobCommand } from "../app/command.js";
import { checked, dataViews, versioned } from "../app/data-views.js";
import { field, form } from "../app/forms.js";
import { ended, whyItWaits } from "../app/job-views.js";
import { slot } from "../app/live.js";
import { specForm } from "../app/spec-form.js";
import { isFromLeaving } from "../app/toasts.js";
import { button, go, heading, linkButton, waiting } from "../app/widgets.js";
import { fill, h } from "../views/dom.js";
import { counted, duration, plain, sentence, size } from "../views/format.js";
import { card, facts, notice, table, warningsView } from "../views/parts.js";
import { stepsView } from "./start.js";

function planView({ news, error, plan, known }) {
  if (error) return notice("bad", "It cannot be trained like this", h("p", error));
  if (!plan) return waiting(news);
  const columns = [
    ["Setting", ({ setting }) => h("code", setting)],
    ["Value", ({ value }) => plain(value), "wraps"],
    ["Why", ({ why }) => why, "wraps"],
  ];
  return [
    facts(
      [
        ["Model", plan.model.split("/").at(-1)],
        ["Time", `about ${duration(plan.seconds)}`],
        ["Memory", `${size(plan.memory_bytes)} of ${size(plan.memory_limit_bytes)}`],
        ["Length", counted(plan.steps, "step")],
      ],
      "facts.large-facts",
    ),
    warningsView(plan.warnings.filter((warning) => !known.includes(warning))),
    h(
      "details.more",
      h("summary", "Why these choices"),
      h("p.muted", `Planned for ${plan.hardware}.`),
      table("Choices", columns, plan.choices),
    ),
  ];
}

/** Gives an element with `plan(spec)`. Coming back to the page finds the first plan again. */
function planner(dataset) {
  const element = slot(planView);
  let asked = 0;
  element.plan = async (spec) => {
    const own = ++asked;
    const show = (state) => own === asked && element.show(state);
    const working = "Choosing a model, and timing it on this server…";
    show({ news: working });
    try {
      const request = { action: "plan", dataset: dataset.id, name: `Plan for ${dataset.name}`, spec };
      const isFirst = own === 1 && !Object.keys(spec).length;
      const headers = isFirst ? { "Idempotency-Key": `console-plan-${dataset.id}` } : {};
      const { id } = await post(["jobs"], request, { headers });
      const job = await ended(id, (now) => show({ news: whyItWaits(now) || working }));
      if (job.status !== "succeeded") throw new Error(job.error ?? "Its plan was cancelled. Plan it again.");
      show({ plan: await get(["jobs", id, "result"]), known: dataset.warnings });
    } catch (error) {
      if (!isFromLeaving(error)) show({ error: error.message });
    }
  };
  return element;
}

/** For data whose columns were not recognised: a choice of what each one holds. */
function columnChoices(preview, schema) {
  const element = h("div.fields");
  const { propertyNames } = schema.$defs.DataOptions.properties.columns;
  const options = [["", "nothing to learn from"], ...propertyNames.enum.map((name) => [name, `the ${name}`])];
  preview.then(({ samples }) => {
    const names = Object.keys(samples[0]?.record ?? {});
    fill(
      element,
      names.map((name) => field({ label: `“${name}” holds`, options, "data-column": name })),
    );
  });
  element.settings = () => {
    const chosen = [...element.querySelectorAll("select")].filter(({ value }) => value);
    return Object.fromEntries(chosen.map(({ value, dataset }) => [`data.columns.${value}`, dataset.column]));
  };
  return element;
}

export async function planPage({ id }) {
  const dataset = await checked("datasets", id);
  const top = [heading({ title: `Train a model on ${dataset.name}` }), stepsView(1)];
  if (dataset.status === "failed") {
    const again = linkButton("#/start", "", "Choose other data");
    return [top, notice("bad", "That data could not be used", h("p", dataset.error), again)];
  }
  const { summary, rows, preview } = dataViews(dataset, 6);
  const [plan, advanced] = [planner(dataset), h("div")];
  const formFor = (task, given) =>
    specForm("train", { task: task || dataset.task, given, leftOut: ["task"] });
  let settings = await formFor();
  const tasks = [["", "As recognised"], ...catalogue.tasks.map(({ name }) => [name, sentence(name)])];
  const onchange = async ({ target }) => {
    fill(advanced, (settings = await formFor(target.value, settings.settings())));
    asking.refresh();
  };
  const task = field({ label: "Task", options: tasks, onchange });
  const columns = !dataset.task && columnChoices(preview, settings.schema);

  function spec() {
    const { value } = task.querySelector("select");
    return { ...(value && { task: value }), ...settings.settings(), ...columns.settings?.() };
  }

  const request = () => ({ action: "train", dataset: versioned(dataset), name: dataset.name, spec: spec() });
  const work = async () => go(["jobs", (await post(["jobs"], request())).id], { guided: 1 });
  const asking = form(
    { submit: "Train the model", kind: "large", work, command: () => jobCommand(request()) },
    ({ problem, commandLine, submit }) => [
      columns && card({ title: "Say what each column holds", text: "Then ask for a plan." }, columns),
      card(
        { title: "Recommended", text: "Chosen for your data and this server." },
        plan,
        problem,
        h(
          "div.row",
          submit,
          button("large", dataset.task ? "Plan again" : "Plan", () => void plan.plan(spec())),
        ),
        h(
          "details.group",
          h("summary", "Advanced settings", h("span", "Nothing here has to be set.")),
          h("div.stack", h("div.fields", task), fill(advanced, settings)),
        ),
        commandLine,
      ),
    ],
  );
  // A plan is a job. Another site could guess a dataset's name and link here, but it cannot guess the id.
  if (dataset.task && id === dataset.id) plan.plan({});
  else fill(plan, h("p.muted", "There is no plan yet."));
  return [top, summary, columns ? [rows, asking] : [asking, rows]];
}
