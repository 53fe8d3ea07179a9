// The list of deployments, and one of them.
import { get, list, post, send } from "../app/api.js";
import { command } from "../app/command.js";
import { answers, deployButton } from "../app/deploying.js";
import { formDialog } from "../app/forms.js";
import { pagedList } from "../app/lists.js";
import { poll, slot } from "../app/live.js";
import { logView } from "../app/log-view.js";
import { playground } from "../app/playground.js";
import { removeButton } from "../app/removing.js";
import { can } from "../app/session.js";
import { snippetsCard } from "../app/snippets.js";
import { modelNames } from "../app/spec-form.js";
import { trafficCard } from "../app/traffic.js";
import { ago, button, empty, heading, link, reloadPage, tabs, waiting } from "../app/widgets.js";
import { h } from "../views/dom.js";
import { counted, sentence } from "../views/format.js";
import { badge, card, notice, table } from "../views/parts.js";

const TABS = { overview: "Overview", revisions: "Revisions", log: "Log" };
const modelLink = (model) =>
  model.startsWith("job_")
    ? link(["jobs", model], "a job's model")
    : /:\d+$/.test(model)
      ? link(["models", model], model)
      : model;

export async function deploymentsPage() {
  const deploy = () => can("member") && deployButton({ models: modelNames });
  const note = ({ temporary, task }) =>
    temporary ? "Temporary: it goes when it is idle" : task && sentence(task);
  return [
    heading({ title: "Deployments" }, deploy()),
    await pagedList({
      path: ["deployments"],
      label: "Deployments",
      columns: [
        ["Name", (one) => [link(["deployments", one.id], one.name), h("small", note(one))], "wraps"],
        ["Status", ({ status }) => badge(status)],
        ["Model", ({ model }) => modelLink(model), "wraps.optional"],
        ["Replicas ready", (one) => `${one.ready_replicas} of ${one.replicas}`, "number.optional"],
        ["Created", (one) => ago(one.created_at), "number.optional"],
      ],
      nothing: () =>
        empty("deployments", "No deployments yet", "Deploy a model to call it from your own code.", deploy()),
    }),
  ];
}

async function askForChange({ id, name, model, replicas }) {
  formDialog({
    title: `Update ${name}`,
    text: "The old replicas answer until the new ones do. With no change, a failed deployment tries again.",
    submit: "Update",
    fields: [
      { name: "model", label: "Model", value: model, required: true, suggestions: await modelNames() },
      { name: "replicas", label: "Replicas", type: "number", min: 0, value: replicas, help: "0 stops it." },
    ],
    command: (values) =>
      command(["deployments", "update", name, values.model], { replicas: values.replicas }),
    work: (values) =>
      send("PATCH", ["deployments", id], {
        ...values,
        model: values.model === model ? undefined : values.model,
      }),
    then: reloadPage,
  });
}

function topView(deployment) {
  const { id, name, status, error, restarts, waiting_for: reason } = deployment;
  const text = [
    "Serves ",
    modelLink(deployment.model),
    ` on ${deployment.ready_replicas} of ${counted(deployment.replicas, "replica")}`,
    restarts > 0 && `, after ${counted(restarts, "restart")}`,
    deployment.temporary && ". It goes when it is idle",
  ];
  const removal = { path: ["deployments", id], name, words: ["deployments", "delete", name] };
  return [
    heading(
      { back: "Deployments", title: name, status, text },
      can("member") && [
        removeButton({ ...removal, text: "Programs that call it will get errors. The model stays." }),
        button("", "Update or scale", () => askForChange(deployment)),
      ],
    ),
    error &&
      notice("bad", status === "failed" ? "It has failed" : "It is not as it was asked to be", h("p", error)),
    !error &&
      (reason || status === "starting") &&
      notice("info", null, waiting(reason ?? "Loading the model…")),
  ];
}

function overviewTab(deployment) {
  const { name, task } = deployment;
  const [trial, traffic] = [playground({ task, ready: async () => name }), trafficCard(name)];
  async function update(now) {
    if (now.task !== task) reloadPage();
    trial.hidden = traffic.hidden = !answers(now);
    // Asking for its figures would count as use, and keep a temporary one for ever.
    traffic.hidden ||= now.temporary;
    if (!traffic.hidden) await traffic.look();
  }
  return [[trial, snippetsCard(deployment), traffic], update];
}

function revisionsTab({ id }) {
  const goBack = (number) =>
    post(["deployments", id, "rollback"], undefined, { query: { revision: number } });
  const view = slot(
    ({ revisions, current }) =>
      table(
        "Revisions",
        [
          [
            "Revision",
            ({ number }) => [String(number), " ", number === current && h("span.badge.good", "current")],
          ],
          ["Model", ({ model }) => modelLink(model), "wraps"],
          ["Note", (one) => one.error ?? (one.has_been_ready ? "" : "Has not been ready"), "wraps.optional"],
          ["Created", (one) => [ago(one.created_at), h("small", `by ${one.created_by}`)], "number.optional"],
          can("member") && [
            "Roll back",
            ({ number }) =>
              number !== current &&
              button("quiet", "Go back to it", () => goBack(number).then(reloadPage), {
                "aria-label": `Go back to it: ${number}`,
              }),
            "untitled",
          ],
        ],
        revisions,
      ),
    "div.card.list",
  );
  const update = async (now) =>
    view.show({ revisions: (await get(["deployments", id, "revisions"])).data, current: now.revision });
  return [view, update];
}

function logTab({ id }) {
  const log = logView();
  let lines = [];
  async function update() {
    const news = await list(["deployments", id, "logs"], { after: lines.at(-1)?.id, limit: 2000 });
    lines = [...lines, ...news].slice(-2000);
    log.show(lines.map(({ time, text }) => `${time.slice(0, 19)}Z ${text}\n`).join(""));
  }
  return [card("Log", log), update];
}

export async function deploymentPage({ id, tab = "overview" }) {
  const deployment = await get(["deployments", id]);
  const [view, update] = ({ revisions: revisionsTab, log: logTab }[tab] ?? overviewTab)(deployment);
  const top = slot(topView);
  await poll(2, async () => {
    const now = await get(["deployments", id]);
    top.show(now);
    await update(now);
  });
  return [top, tabs(["deployments", id], TABS, tab), view];
}
