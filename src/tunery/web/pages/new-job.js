// Any action, with the form that its schema gives.
import { get, list, post } from "../app/api.js";
import { actionNamed, catalogue } from "../app/catalogue.js";
import { jobCommand } from "../app/command.js";
import { versioned } from "../app/data-views.js";
import { field, form } from "../app/forms.js";
import { jobTitle } from "../app/job-views.js";
import { specForm } from "../app/spec-form.js";
import { toastError } from "../app/toasts.js";
import { go, heading, link, remember } from "../app/widgets.js";
import { fill, h } from "../views/dom.js";
import { sentence } from "../views/format.js";
import { card } from "../views/parts.js";

export async function newJobPage({ query }) {
  const [datasets, pools, parent] = await Promise.all([
    list(["datasets"]),
    get(["pools"]),
    query.parent && get(["jobs", query.parent]),
  ]);
  const names = [
    ...new Set([query.dataset, ...datasets.filter((one) => one.status !== "failed").map(versioned)]),
  ];
  const [inputs, settingsPlace, meaning] = [h("div.fields"), h("div"), h("p.muted")];
  let settings;

  async function showAction({ action, dataset, eval_dataset: held, task }) {
    const { description, file, needs_data: needsData, takes_eval: takesEval } = actionNamed(action);
    const known = task || datasets.find((one) => versioned(one) === dataset)?.task || query.task;
    const given = settings?.settings() ?? (query.model ? { model: query.model } : {});
    const made = await specForm(action, { task: known, given, leftOut: ["task"] });
    if (asking.elements.action.value !== action) return;
    fill(settingsPlace, (settings = made));
    fill(meaning, description);
    Object.assign(asking.elements.dataset, { required: needsData && !parent });
    Object.assign(asking.elements.eval_dataset, { value: takesEval ? (held ?? "") : "" }).parentNode.hidden =
      !takesEval;
    const { output } = asking.elements;
    Object.assign(output, { placeholder: file, value: file ? output.value : "" }).parentNode.hidden = !file;
    remember(["new-job"], { ...query, action, dataset });
    asking.refresh();
  }

  const update = () => showAction(Object.fromEntries(new FormData(asking)));
  const onchange = () => update().catch(toastError);
  const choice = (none) => [["", none], ...names.filter(Boolean)];
  const actions = catalogue.actions.map(({ name }) => [name, sentence(name)]);
  const tasks = catalogue.tasks.map(({ name }) => [name, sentence(name)]);
  fill(
    inputs,
    [
      { name: "action", label: "Action", options: actions, value: actionNamed(query.action)?.name, onchange },
      {
        name: "dataset",
        label: "Dataset",
        options: choice(parent ? "The parent's" : "None"),
        value: query.dataset,
        onchange,
      },
      { name: "eval_dataset", label: "Examples to score on", options: choice("Automatic") },
      { name: "task", label: "Task", options: [["", "As recognised"], ...tasks], onchange },
      { name: "name", label: "Name", maxlength: 200, placeholder: "optional", value: query.name },
      { name: "output", label: "File to write", value: query.output, help: "Its ending chooses the format." },
      { name: "priority", label: "Priority", type: "number", min: -100, max: 100, placeholder: 0 },
      pools.data.length > 0 && {
        name: "pool",
        label: "Pool",
        options: [["", "Any"], ...pools.data.map(({ name }) => name)],
      },
    ]
      .filter(Boolean)
      .map(field),
  );

  const request = ({ task, ...values }) => ({
    ...values,
    parent: parent?.id,
    spec: { ...(task && { task }), ...settings?.settings() },
  });
  const work = async (values) => go(["jobs", (await post(["jobs"], request(values))).id]);
  const asking = form(
    { submit: "Start the job", work, command: (values) => jobCommand(request(values)) },
    ({ problem, commandLine, submit }) => [
      card("What to run", inputs, meaning, commandLine, problem, h("div.row", submit)),
      card({ title: "Settings", text: "Whatever you leave empty is chosen from the data." }, settingsPlace),
    ],
  );
  await update();
  const text = parent && ["It goes on from ", link(["jobs", parent.id], jobTitle(parent)), "."];
  return [heading({ back: "Jobs", title: "New job", text }), asking];
}
