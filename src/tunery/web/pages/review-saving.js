// Keeps a review's decisions, and merges them into the next version of the dataset.
import { post, send, upload } from "../app/api.js";
import { formDialog } from "../app/forms.js";
import { jobCommand } from "../app/command.js";
import { ended, whyItWaits } from "../app/job-views.js";
import { toast } from "../app/toasts.js";
import { go, waiting } from "../app/widgets.js";
import { fill, h } from "../views/dom.js";
import { counted } from "../views/format.js";

/** A decision is { cell, regions }. Only which choice it was is stored, as a mask's regions are large. */
export function decisionsFor(job) {
  const name = `tunery.review.${job.id}`;
  const stored = JSON.parse(localStorage.getItem(name)) ?? {};
  return {
    get(row) {
      const found = stored[row?.review_id];
      return typeof found === "string" ? row[found] : found;
    },
    set(row, decision) {
      stored[row.review_id] =
        ["label", "suggestion"].find((key) => decision && row[key] === decision) ?? decision;
      localStorage.setItem(name, JSON.stringify(stored));
    },
    forget: () => localStorage.removeItem(name),
  };
}

/** A row of a review table; or, for boxes and masks, a task as Label Studio exports it. */
function verdictOf({ review_id: id }, { cell, regions }, type) {
  if (!type) return { review_id: id, label: cell, confirmed: "x" };
  return {
    data: { review_id: id },
    annotations: [{ result: regions.map((region) => ({ ...region, type })) }],
  };
}

export function saveDialog(job, review, task, decisions) {
  const decided = review.rows.filter(decisions.get);
  if (!decided.length) return toast("Decide on at least one row first.", "info");
  const cells = new Set(decided.map((row) => decisions.get(row).cell));
  const added =
    review.field === "label" ? [...cells].filter((cell) => cell && !review.names.includes(cell)) : [];
  const spec = { task, mode: "merge", ...(added.length > 0 && { labels: added }) };
  const request = { action: "annotate", dataset: job.published ?? job.id, name: "Merge a review", spec };
  const news = h("div", { role: "status" });

  async function work() {
    const lines = decided.map(
      (row) => `${JSON.stringify(verdictOf(row, decisions.get(row), review.region_type))}\n`,
    );
    const file = await upload(["datasets"], [["review.jsonl", new Blob(lines)]], {
      name: "review",
      as_is: "true",
    });
    try {
      const { id } = await post(["jobs"], { ...request, eval_dataset: file.id });
      const merged = await ended(id, (now) => fill(news, waiting(whyItWaits(now) || "Saving…")));
      await send("DELETE", ["datasets", file.id]);
      if (merged.status !== "succeeded") throw new Error(merged.error ?? "Saving was cancelled.");
      decisions.forget();
      return merged.published;
    } finally {
      fill(news);
    }
  }

  formDialog({
    title: "Save a new version",
    text:
      `It gets your ${counted(decided.length, "decision")}, and every other row stays as it is.` +
      (added.length ? ` These labels are new: ${added.join(", ")}.` : ""),
    submit: "Save",
    fields: [news],
    command: () => jobCommand({ ...request, eval_dataset: "REVIEW" }),
    work,
    then: (dataset) => go(["datasets", dataset]),
  });
}
