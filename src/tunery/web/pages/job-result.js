// What a job that succeeded has made, and what can be done with it next.
import { get } from "../app/api.js";
import { actionNamed, mainMetric, taskOrText } from "../app/catalogue.js";
import { labelsCard } from "../app/data-views.js";
import { trialPlayground } from "../app/deploying.js";
import { hasCurves, jobTitle } from "../app/job-views.js";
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
    ["predict", "Predict for a file", "A table with an answer beside each row.", "predictions.csv"],
    ["optimize", "Make it smaller and faster", "The fastest that still scores well enough."],
    ["export", "Export it", "For another runtime, where it is checked."],
  ],
  data: [["train", "Train on it", "With the data that this job wrote."]],
};
const MOST_PREDICTION_BYTES = 5e6;
const TOLD_ELSEWHERE = ["out", "model", "review_file", "review_config", "fast_path"];

function nextView(job, { task, source_metrics: isExport }) {
  const choice = (title, text, query) =>
    h("li", h("a", { href: pathTo(["new-job"], { task, ...query }) }, h("strong", title), h("span", text)));
  const lacks = [...taskOrText(task).lacks, ...(isExport ? ["optimize", "export"] : [])];
  const open = (NEXT[actionNamed(job.action)?.gives] ?? []).filter(([one]) => !lacks.includes(one));
  const choices = open.map(([action, title, text, output]) =>
    choice(title, text, {
      action,
      output,
      parent: job.id,
      name: `${sentence(action)} ${jobTitle(job)}`.slice(0, 200),
    }),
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
    return card(
      title,
      shortened(samples, 12, (some) => samplesView(some, ({ record }) => view(record))),
    );
  };
  return [
    job.published &&
      notice("good", "It has made a new dataset", link(["datasets", job.published], "Open it")),
    Object.keys(result.metrics ?? {}).length > 0 && scoresView(result),
    h(
      "div.columns",
      card("Result", figures.length ? facts(figures) : h("p.muted", "It succeeded.")),
      labelsCard(result.labels),
    ),
    warningsView(result.warnings ?? []),
    result.records?.length > 0 && rowsCard("Its first rows", result.records, recordView),
    result.predictions?.length > 0 &&
      rowsCard("Its first predictions", result.predictions, (one) => answerView({}, one)),
  ];
}

function reviewOffer(job, { review_file: file, review_rows: rows }) {
  const title = `${counted(rows ?? 0, "label")} to review`;
  if (!file?.endsWith(".console")) return file && notice("info", title, "The review file is under Files.");
  return notice(
    "info",
    title,
    can("member") && linkButton(pathTo(["review", job.id]), "primary", "Review them"),
  );
}

/** A result holds every prediction, so a large one is left to the download. */
export async function resultOf(job, files) {
  const isLarge = actionNamed(job.action)?.gives === "predictions" && files[0]?.bytes > MOST_PREDICTION_BYTES;
  return isLarge ? {} : get(["jobs", job.id, "result"]);
}

async function reportOf(job, files) {
  // A workflow's command can write any file under any name.
  const isOwn = job.action !== "command" && files.some(({ path }) => path === "report.json");
  if (isOwn) return get(["jobs", job.id, "files", "report.json"]);
  const result = await resultOf(job, files);
  // A job from before there were reports has all but the findings.
  if (!hasCurves(job) || !result.metrics_before) return { result };
  return { result, metric: mainMetric(result.metrics), curves: await get(["jobs", job.id, "curves"]) };
}

export async function resultViews(job, files) {
  const report = await reportOf(job, files);
  const { result } = report;
  const examples = (report.findings?.best ?? []).map(({ record }) => record);
  const next = can("member") &&
    !job.part_of && [
      actionNamed(job.action)?.gives === "model" && trialPlayground(job.id, result.task, examples),
      nextView(job, result),
    ];
  const linkTo = ({ jobs }) => jobs.length > 0 && pathTo(["jobs", jobs.at(-1)]);
  return report.metric
    ? reportView(report, { next, linkTo })
    : [reviewOffer(job, result), plainViews(job, result), next];
}
