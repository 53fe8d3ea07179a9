// What is known of a dataset: what was understood, what is wrong, its labels and some rows.
import { fill, h } from "../views/dom.js";
import { counted, plain, sentence, size, whole } from "../views/format.js";
import { bars, card, facts, notice, shortened, table, warningsView } from "../views/parts.js";
import { recordView, samplesView } from "../views/records.js";
import { get } from "./api.js";
import { taskNamed } from "./catalogue.js";
import { until } from "./live.js";
import { isFromLeaving } from "./toasts.js";
import { waiting } from "./widgets.js";

export const versioned = ({ name, version }) => `${name}:${version}`;

export function checked(kind, id) {
  return until(async () => {
    const asset = await get([kind, id]);
    return asset.status !== "checking" && asset;
  });
}

export function labelsCard(labels) {
  const rows = Object.entries(labels ?? {}).sort(([, one], [, other]) => other - one);
  const view = (some) => bars(some.map(([name, count]) => [name, count / rows[0][1], whole(count)]));
  const heading = { title: counted(rows.length, "label"), text: "How often each occurs." };
  return rows.length > 0 && card(heading, shortened(rows, 8, view));
}

function understoodCard(dataset, { task, format, examples, columns, warnings }) {
  const sources = Object.entries(columns ?? {}).map(([name, column]) =>
    name === column ? name : `${name} from “${column}”`,
  );
  const found = dataset.warnings.length ? dataset.warnings : warnings;
  return card(
    { title: "What was understood", text: taskNamed(task)?.meaning },
    facts([
      ["Task", task ? sentence(task) : "Not recognised"],
      ["Examples", examples && whole(examples)],
      ["Format", [format, size(dataset.bytes)].filter(Boolean).join(", ")],
      ["Columns", sources.join(", ")],
    ]),
    warningsView(found, `${counted(found.length, "finding")}`) ||
      (task && notice("good", "No problems were found in the data.")),
  );
}

function rowsCard({ task, samples, unavailable }, most) {
  if (unavailable) return card({ title: "No preview", text: unavailable });
  const names = [...new Set(samples.flatMap(({ record }) => Object.keys(record)))];
  const columns = names.map((name) => [name, ({ record }) => plain(record[name]).slice(0, 300), "wraps"]);
  const isTable = !task && !Object.values(samples[0]?.record ?? {}).some((value) => value?.url);
  const view = (some) =>
    isTable ? table("Rows", columns, some) : samplesView(some, ({ record }) => recordView(record));
  const text = task ? "As the model will get them, from all over the data." : "As they were written.";
  return samples.length > 0 && card({ title: "Some of its rows", text }, shortened(samples, most, view));
}

/** Two elements, which fill in when the preview has been read; and that preview. */
export function dataViews(dataset, mostRows) {
  const summaryOf = (known) => [understoodCard(dataset, known), labelsCard(known.labels)];
  const summary = h("div.columns", summaryOf(dataset));
  const rows = h("div.stack", card("Some of its rows", waiting("Reading the data…")));
  const preview = get(["datasets", dataset.id, "preview"]).catch((error) => ({
    unavailable: isFromLeaving(error) ? "" : error.message,
    samples: [],
  }));
  preview.then((found) => {
    if (found.format) fill(summary, summaryOf(found));
    fill(rows, rowsCard(found, mostRows));
  });
  return { summary, rows, preview };
}
