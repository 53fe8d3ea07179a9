// Goes through the doubtful labels of an annotate job, one key for each.
import { get, pageSignal } from "../app/api.js";
import { field } from "../app/forms.js";
import { ended, progressView } from "../app/job-views.js";
import { refill, slot } from "../app/live.js";
import { toastError } from "../app/toasts.js";
import { button, empty, heading, linkButton, pathTo, reloadPage } from "../app/widgets.js";
import { h } from "../views/dom.js";
import { percent } from "../views/format.js";
import { bar } from "../views/parts.js";
import { answerView, inputView } from "../views/records.js";
import { decisionsFor, saveDialog } from "./review-saving.js";

const HOW_TO_TYPE = {
  tags: "Mark each entity as in: I love [[New York|city]]",
  labels: "Put a semicolon between the labels",
  answers: "Copy the answer from the passage, or write: (no answer)",
};

function rowView(row, decision) {
  const shown = row.label ?? row.suggestion;
  const side = (title, choice) =>
    h("div", h("small", title), choice ? answerView(row.input, choice.record) : h("p.muted", "No label"));
  const sure = row.confidence === null ? "" : `, with a confidence of ${percent(row.confidence)}`;
  return [
    inputView(row.input, shown?.record ?? {}),
    h(
      "div.sides",
      side(`Its label${sure}`, row.label),
      row.suggestion && side("The model suggests", row.suggestion),
    ),
    decision && h("p", h("span.badge.good", "decided"), " ", decision.cell || "No label"),
  ];
}

function reviewView(job, review, task) {
  const { rows, names } = review;
  const decisions = decisionsFor(job);
  const [stage, tally] = [h("div.stack.review", { tabindex: -1 }), h("div.stack", { role: "status" })];
  let [place, keys] = [
    Math.max(
      rows.findIndex((row) => !decisions.get(row)),
      0,
    ),
    new Map(),
  ];

  function move(by) {
    place = Math.min(Math.max(place + by, 0), rows.length);
    show();
    stage.focus({ preventScroll: true });
  }

  function decide(decision) {
    decisions.set(rows[place], decision);
    move(1);
  }

  function undo() {
    const back = place && !decisions.get(rows[place]) ? -1 : 0;
    decisions.set(rows[place + back], undefined);
    move(back);
  }

  function keyed(key, label, work, kind = "") {
    keys.set(key.toLowerCase(), work);
    const cap = { ArrowLeft: "←", ArrowRight: "→" }[key] ?? key;
    return button(kind, [h("kbd", { "aria-hidden": "true" }, cap), label], work, {
      "aria-keyshortcuts": key,
    });
  }

  function editor(row) {
    const isClass = review.field === "label";
    const typed = field({
      label: isClass ? "Another label" : "Its label, as text",
      help: `${HOW_TO_TYPE[review.field] ?? "Type it"}. Enter takes it, and Escape leaves the field.`,
      ...(isClass ? { suggestions: names } : { rows: 3, value: (decisions.get(row) ?? row.label)?.cell }),
      onkeydown: (event) => {
        if (event.key === "Escape") stage.focus();
        if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
        event.preventDefault();
        if (event.target.value.trim()) decide({ cell: event.target.value.trim() });
      },
    });
    return [typed, () => typed.querySelector("input, textarea").focus()];
  }

  function choicesFor(row) {
    const [typed, edit] = review.region_type ? [] : editor(row);
    const numbered = review.field === "label" && names.length <= 9 ? names : [];
    return [
      h(
        "div.row",
        row.label && keyed("K", "Keep the label", () => decide(row.label), "primary"),
        row.suggestion && keyed("S", "Take the suggestion", () => decide(row.suggestion)),
        edit && keyed("E", "Edit", edit),
        keyed("X", "Remove the label", () => decide({ cell: "", regions: [] })),
      ),
      h(
        "div.row",
        numbered.map((name, number) => keyed(String(number + 1), name, () => decide({ cell: name }))),
      ),
      typed,
    ];
  }

  function show() {
    const [row, done] = [rows[place], rows.filter(decisions.get).length];
    keys = new Map();
    refill(
      stage,
      row
        ? [rowView(row, decisions.get(row)), choicesFor(row)]
        : empty("check", "That was the last", "Save your decisions as a new version of the dataset."),
      h(
        "div.row",
        keyed("ArrowLeft", "Back", () => move(-1), "quiet"),
        row && keyed("ArrowRight", "Skip", () => move(1), "quiet"),
        keyed("U", "Undo", undo, "quiet"),
      ),
    );
    refill(
      tally,
      h(
        "div.row.apart",
        h("strong", `Row ${Math.min(place + 1, rows.length)} of ${rows.length}`),
        `${done} decided`,
      ),
      bar(done / rows.length),
    );
  }

  const save = () => saveDialog(job, review, task, decisions);
  addEventListener(
    "keydown",
    (event) => {
      if (event.altKey || event.target.matches("input, textarea") || document.querySelector("dialog")) return;
      const isChord = event.ctrlKey || event.metaKey;
      const work = isChord ? event.key === "Enter" && save : keys.get(event.key.toLowerCase());
      if (!work) return;
      event.preventDefault();
      work();
    },
    { signal: pageSignal() },
  );
  show();
  return [
    button("primary", "Save a new version", save, { title: "Ctrl+Enter" }),
    h("section.card", tally, stage),
  ];
}

export async function reviewPage({ id }) {
  const job = await get(["jobs", id]);
  const top = { back: "Datasets", title: job.name ?? "Review labels" };
  if (job.status !== "succeeded") {
    const progress = slot(progressView).show(job);
    ended(id, progress.show).then(({ status }) => status === "succeeded" && reloadPage(), toastError);
    return [heading(top, linkButton(pathTo(["jobs", id]), "", "Open the job")), progress];
  }
  const { review_file: file, task } = await get(["jobs", id, "result"]);
  if (!file?.endsWith(".console")) {
    const open = job.published && linkButton(pathTo(["datasets", job.published]), "", "Open the dataset");
    const why = file
      ? "This job wrote its review file for another program."
      : "The model doubts none of the labels.";
    return [heading(top), h("div.card", empty("check", "Nothing to review here", why, open))];
  }
  const [save, view] = reviewView(job, await get(["jobs", id, "files", file.split("/").pop()]), task);
  const text = "The most doubtful come first. Your decisions stay in this browser until you save them.";
  return [heading({ ...top, text }, save), view];
}
