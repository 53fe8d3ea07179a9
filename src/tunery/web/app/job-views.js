// A job in a list, and on its way.
import { h } from "../views/dom.js";
import { counted, duration, figure, percent, sentence, whole } from "../views/format.js";
import { badge, bar, card, facts, notice } from "../views/parts.js";
import { get } from "./api.js";
import { scoreText } from "./catalogue.js";
import { until } from "./live.js";
import { ago, link, secondsBetween, waiting } from "./widgets.js";

export const hasEnded = ({ status }) => ["succeeded", "failed", "cancelled"].includes(status);
export const jobTitle = (job) => job.name ?? `${sentence(job.action)} ${job.id.slice(-6)}`;
/** Other actions may train too, but several times over, which makes no one curve. */
export const hasCurves = ({ action }) => ["train", "retrain", "automl-trial"].includes(action);

const shareDone = ({ progress }) => progress.total_steps && (progress.step ?? 0) / progress.total_steps;
const timeLeft = ({ status, progress }) =>
  status === "running" && progress.eta_seconds && duration(progress.eta_seconds);

export function whyItWaits({ waiting_for: reason, queue_position: place }) {
  return reason && `${place ? `Number ${whole(place)} in the queue. ` : ""}${reason}`;
}

function outcomeOf(job) {
  if (job.status === "running" && shareDone(job)) {
    const left = timeLeft(job);
    return [
      h("span.metered", bar(shareDone(job)), percent(shareDone(job))),
      left && h("small", `${left} left`),
    ];
  }
  const words = job.error ?? job.waiting_for ?? (job.status === "running" && job.progress.stage);
  if (!words) return scoreText(job.metrics);
  return h("span.muted", { title: words }, words.length > 70 ? `${words.slice(0, 70)}…` : words);
}

export const JOB_COLUMNS = [
  [
    "Job",
    (job) => [link(["jobs", job.id], jobTitle(job)), h("small", `${job.action} by ${job.created_by}`)],
    "wraps",
  ],
  ["Status", (job) => badge(job.status)],
  ["Progress or result", outcomeOf, "wraps.optional"],
  [
    "Took",
    (job) => hasEnded(job) && job.started_at && duration(secondsBetween(job.started_at, job.finished_at)),
    "number.optional",
  ],
  ["Created", (job) => ago(job.created_at), "number.optional"],
];

export function failureView({ status, error, error_kind: kind }) {
  if (status === "cancelled")
    return notice("idle", "It was cancelled", "A retry goes on from its last checkpoint.");
  const title = kind === "input" ? "It could not run with this data or these settings" : "It failed";
  return notice("bad", title, h("p", error));
}

function stageOf(job) {
  if (job.status === "paused") return h("p", "It is paused, and holds nothing of the machine.");
  const usual = { pausing: "Saving, and then it pauses…", cancelling: "Stopping…" }[job.status];
  return waiting(whyItWaits(job) || usual || `${job.progress.stage ?? "Starting"}…`);
}

export function progressView(job) {
  if (hasEnded(job)) return job.status !== "succeeded" && failureView(job);
  const { step, total_steps: total, epoch, loss } = job.progress;
  const share = shareDone(job);
  const meter = { role: "progressbar", "aria-label": "Progress", "aria-valuenow": Math.round(100 * share) };
  return card(
    { title: job.waiting_for ? "Why it waits" : "Progress", aside: share > 0 && h("strong", percent(share)) },
    stageOf(job),
    total > 0 && h("div", meter, bar(share)),
    total > 0 &&
      facts(
        [
          ["Time left", timeLeft(job)],
          [job.action === "automl" ? "Trials" : "Step", `${whole(step ?? 0)} of ${whole(total)}`],
          ["Passes over the data", epoch?.toFixed(1)],
          ["Loss", loss && figure(loss)],
          ["Latest score", scoreText(job.metrics)],
          ["Tries", job.attempts > 1 && counted(job.attempts, "attempt")],
        ],
        "facts.large-facts",
      ),
  );
}

/** Gives the job once it has ended, and tells `show` of it until then. */
export function ended(id, show = () => {}) {
  return until(async () => {
    const job = await get(["jobs", id]);
    show(job);
    return hasEnded(job) && job;
  });
}
