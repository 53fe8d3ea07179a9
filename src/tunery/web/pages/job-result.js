// What a job that succeeded has made, and what can be done with it next.
import { get } from "../app/api.js";
import { actionNamed, taskOrText } from "../app/catalogue.js";
import { labelsCard } from "../app/data-views.js";
import { trialPlayground } from "../app/deploying.js";
import { jobTitle } from "../app/job-views.js";
import { can } from "../app/session.js";
import { link, linkButton, pathTo } from "../app/widgets.js";
import { h } from "../views/dom.js";
import { counted, duration, plain, sentence, size, whole } from "../views/format.js";
import { card, facts, notice, shortened, warningsView } from "../views/parts.js";
import { answerView, recordView, samplesView } from "../views/records.js";
import { reportView } from "../views/report.js";
import { scoresView } from "../views/scores.js";

// For each thing that a job gives: an action that can follow, and why one would.
const NEXT = {
  model: [
    ["evaluate", "Score it", "On other examples, or a chat model beside its base."],
    ["predict", "Predict for a file", "An answer for each row of a dataset."],
    ["optimize", "Make it smaller and faster", "The fastest that still scores well enough."],
    ["export", "Export it", "For ONNX Runtime, llama.cpp or Triton."],
  ],
  data: [["train", "Train on it", "With the data that this job wrote."]],
};
const TOLD_ELSEWHERE = ["out", "model", "review_file", "review_config", "fast_path"];

function nextView(job, { task }) {
  const choice = (title, text, query) =>
    h("li", h("a", { href: pathTo(["new-job"], { task, ...query }) }, h("strong", title), h("span", text)));
  const open = (NEXT[actionNamed(job.action)?.gives] ?? []).filter(([one]) => !taskOrText(task).lacks.includes(one));
  const choices = open.map(([action, title, text]) =>
    choice(title, text, { action, parent: job.id, name: `${sentence(action)} ${jobTitle(job)}`.slice(0, 200) }),
  );
  return choices.length > 0 && card("What next", h("ul.choices", choices));
}

function figureOf(key, value) {
  if (typeof value !== "number") return value;
  if (key.endsWith("bytes")) return size(value);
  return key === "seconds" ? duration(value) : Number.isInteger(value) ? whole(value) : plain(value);
}

/** For an action that writes no report: its plain figures, and whatever rows it has. */
function plainViews(job, result) {
  const figures = Object.entries(result)
    .filter(([key, value]) => typeof value !== "object" && value && !TOLD_ELSEWHERE.includes(key))
    .map(([key, value]) => [sentence(key.replace(/_bytes$/, "")), plain(figureOf(key, value))]);
  const rowsCard = (title, rows, view) => {
    const samples = rows.slice(0, 60).map((record, place) => ({ record, place: `row ${place + 1}` }));
    return card(title, shortened(samples, 12, (some) => samplesView(some, ({ record }) => view(record))));
  };
  return [
    job.published && notice("good", "It has made a new dataset", link(["datasets", job.published], "Open it")),
    Object.keys(result.metrics ?? {}).length > 0 && scoresView(result),
    h("div.columns", card("Result", figures.length ? facts(figures) : h("p.muted", "It succeeded.")), labelsCard(result.labels)),
    warningsView(result.warnings ?? []),
    result.records?.length > 0 && rowsCard("Its first rows", result.records, recordView),
    result.predictions?.length > 0 && rowsCard("Its first predictions", result.predictions, (one) => answerView({}, one)),
  ];
}

function reviewOffer(job, { review_file: file, review_rows: rows }) {
  const title = `${counted(rows ?? 0, "label")} to review`;
  if (!file?.endsWith(".console")) return file && notice("info", title, "The review file is under Files.");
  return notice("info", title, can("member") && linkButton(pathTo(["review", job.id]), "primary", "Review them"));
}

export async function resultViews(job, files) {
  const hasReport = actionNamed(job.action) || job.part_of ? files.some(({ path }) => path === "report.json") : false;
  const report = hasReport && (await get(["jobs", job.id, "files", "report.json"]));
  const result = report ? report.result : await get(["jobs", job.id, "result"]);
  const examples = (report.findings?.best ?? []).map(({ record }) => record);
  const next = can("member") && !job.part_of && [
    actionNamed(job.action)?.gives === "model" && trialPlayground(job.id, result.task, examples),
    nextView(job, result),
  ];
  const linkTo = ({ jobs }) => jobs.length > 0 && pathTo(["jobs", jobs.at(-1)]);
  return report ? reportView(report, { next, linkTo }) : [reviewOffer(job, result), plainViews(job, result), next];
}
