// One job: how far it is, what it made, its log, its settings and its files.
import { download, get, getText, list, post } from "../app/api.js";
import { actionNamed, mainMetric } from "../app/catalogue.js";
import { command, jobCommand } from "../app/command.js";
import { deployButton, nameFrom } from "../app/deploying.js";
import { formDialog, NAME_FIELD } from "../app/forms.js";
import { curveReader } from "../app/job-curves.js";
import { hasCurves, hasEnded, JOB_COLUMNS, jobTitle, progressView } from "../app/job-views.js";
import { poll, slot } from "../app/live.js";
import { logView } from "../app/log-view.js";
import { removeButton } from "../app/removing.js";
import { can } from "../app/session.js";
import {
  button,
  codeBlock,
  dateOf,
  downloadButton,
  empty,
  go,
  heading,
  link,
  reloadPage,
  tabs,
} from "../app/widgets.js";
import { curvesView } from "../views/curves.js";
import { fill, h } from "../views/dom.js";
import { dotted, sentence, size } from "../views/format.js";
import { leaderboardView } from "../views/leaderboard.js";
import { card, facts, table, warningsView } from "../views/parts.js";
import { settingsView } from "../views/report.js";
import { resultOf, resultViews } from "./job-result.js";
import { stepsView } from "./start.js";

const TABS = { overview: "Overview", log: "Log", settings: "Settings", files: "Files" };
const LOG_LINES = 2000;
const MOVES = {
  pause: ["queued", "starting", "running"],
  resume: ["paused"],
  cancel: ["queued", "starting", "running", "pausing", "paused"],
  retry: ["failed", "cancelled"],
};

function register(job) {
  formDialog({
    title: "Save as a model",
    text: "It gets a name and a version, and outlives this job.",
    submit: "Save",
    fields: [{ ...NAME_FIELD, value: nameFrom(job.name ?? "") }],
    command: ({ name = "NAME" }) => command(["models", "register", job.id, name]),
    work: ({ name }) => post(["models"], { name, job: job.id }),
    then: (model) => go(["models", model.id]),
  });
}

function buttonsFor(job, hasFiles, showMoved) {
  const [path, isSteered] = [["jobs", job.id], can("member") && !job.part_of];
  const hasModel = isSteered && job.status === "succeeded" && actionNamed(job.action)?.gives === "model";
  const move = (name) => button("", sentence(name), () => post([...path, name]).then(showMoved));
  return [
    isSteered &&
      hasEnded(job) &&
      !job.workflow &&
      removeButton({
        path,
        words: ["jobs", "delete", job.id],
        name: jobTitle(job),
        text: "Its files and its log go too. A model that was saved from it stays.",
      }),
    isSteered &&
      Object.keys(MOVES)
        .filter((name) => MOVES[name].includes(job.status))
        .map(move),
    hasFiles && downloadButton([...path, "download"], `${nameFrom(jobTitle(job)) || job.id}.zip`),
    hasModel && button("", "Save as model", () => register(job)),
    hasModel && deployButton({ job: job.id, name: nameFrom(job.name ?? "") }),
  ];
}

/** The leaderboard of a search that is under way, from its events. */
function trialsReader(element) {
  const trials = new Map();
  let [after, search] = [0, null];
  return async (job) => {
    while (after < job.events) {
      const events = await list(["jobs", job.id, "events"], { after, limit: 2000 });
      after = events.at(-1)?.id ?? job.events;
      for (const event of events.filter((one) => one.search)) {
        search = event.search;
        trials.set(search.trial.number, search.trial);
      }
    }
    if (search) element.show([[...trials.values()], search.metric, search.best]);
  };
}

// Each tab gives its view, and may give a function that brings that up to date with the job.

async function overviewTab(job, files) {
  if (job.status === "succeeded") return [await resultViews(job, files)];
  const [progress, warnings] = [slot(progressView), slot((found) => warningsView(found))];
  const [charts, board] = [h("div.stack"), slot((state) => leaderboardView(...state))];
  const [readCurves, readTrials] = [curveReader(), trialsReader(board)];
  const partsView = (found) => card("Its latest jobs", table("Jobs", JOB_COLUMNS, found));
  const parts = slot((found) => found.length > 0 && partsView(found));
  async function update(now) {
    progress.show(now);
    warnings.show(now.warnings);
    if (now.action === "automl") {
      await readTrials(now);
      const found = await list(["jobs"], { parent: now.id, limit: 5 });
      parts.show(found.filter((one) => one.part_of));
    }
    if (!hasCurves(now) || !now.progress.step) return;
    const curves = await readCurves(now);
    (charts.firstChild ?? fill(charts, curvesView(mainMetric(now.metrics))).firstChild).show(curves);
  }
  return [[progress, charts, board, parts, warnings], update];
}

function logTab(job) {
  const [path, log] = [["jobs", job.id, "logs"], logView()];
  let shown = -1;
  async function update({ events }) {
    if (events === shown) return;
    if (log.show(await getText(path, { after: Math.max(events - LOG_LINES, 0) }))) shown = events;
  }
  const aside = downloadButton(path, `${job.id}.log`, "Download all");
  return [
    card({ title: "Log", text: `Its last ${LOG_LINES.toLocaleString("en")} entries.`, aside }, log),
    update,
  ];
}

const SECTION_OF = { job: "jobs", dataset: "datasets", model: "models", workflow: "workflows" };

async function settingsTab(job, files) {
  const chosen = job.status === "succeeded" && (await resultOf(job, files)).spec;
  const inputs = Object.entries({ ...job.inputs, workflow: job.workflow, search: job.part_of });
  const linkTo = (id) => id && link([SECTION_OF[id.split("_")[0]] ?? "jobs", id], id);
  const { action, dataset, eval_dataset, parent, name } = job;
  const again = jobCommand({ action, dataset, eval_dataset, parent, name, spec: dotted(job.spec) });
  return [
    [
      card(
        "The job",
        facts([
          ["Id", job.id],
          ...inputs.map(([role, id]) => [sentence(role), linkTo(id)]),
          ["Priority", String(job.priority)],
          ["Memory set aside", job.memory_bytes && size(job.memory_bytes)],
        ]),
      ),
      card(
        "What was asked for",
        settingsView(job.spec),
        actionNamed(action) && codeBlock("To run it again", again),
      ),
      chosen && card("What was chosen", settingsView(chosen)),
    ],
  ];
}

function filesTab(job, files) {
  if (!files.length)
    return [h("div.card", empty("download", "No files", "They appear when a job succeeds."))];
  const save = ({ path }) =>
    button(
      "quiet",
      "Download",
      () => download(["jobs", job.id, "files", ...path.split("/")], path.split("/").pop()),
      { "aria-label": `Download ${path}` },
    );
  const columns = [
    ["File", ({ path }) => path, "wraps"],
    ["Size", ({ bytes }) => size(bytes), "number"],
    ["Download", save, "untitled"],
  ];
  return [
    [
      h("div.card.list", table("Files", columns, files.slice(0, 500))),
      codeBlock("All of them, on the command line", command(["jobs", "download", job.id], { out: "DIR" })),
    ],
  ];
}

export async function jobPage({ id, tab = "overview", query }) {
  const job = await get(["jobs", id]);
  const files = job.status === "succeeded" ? (await get(["jobs", id, "files"])).data : [];
  const show = { log: logTab, settings: settingsTab, files: filesTab }[tab] ?? overviewTab;
  const [view, update] = await show(job, files);
  const text = `${sentence(job.action)}, started by ${job.created_by} on ${dateOf(job.created_at)}`;
  const top = slot((status) =>
    heading(
      { back: "Jobs", title: jobTitle(job), status, text },
      buttonsFor({ ...job, status }, files.length > 0, (moved) => top.show(moved.status)),
    ),
  );
  let first = job;
  await poll(1, async () => {
    const now = first ?? (await get(["jobs", id]));
    first = null;
    if (now.status === "succeeded" && job.status !== "succeeded") return reloadPage();
    top.show(now.status);
    await update?.(now);
    return now.status === "succeeded";
  });
  return [
    top,
    query.guided && stepsView(job.status === "succeeded" ? 3 : 2),
    tabs(["jobs", id], TABS, tab),
    view,
  ];
}
