// The score, beside whatever it should be compared with.
import { h } from "./dom.js";
import { counted, percent, whole } from "./format.js";
import { changeText, gainIn, metricFacts, metricText } from "./metrics.js";
import { bar, card, shortened, table } from "./parts.js";

// The field of a result that holds the earlier scores; and what the two are called.
const COMPARISONS = [
  ["default_metrics", "Default settings", "Best trial"],
  ["source_metrics", "Source", "Export"],
  ["baseline_metrics", "Base model", "Tuned model"],
  ["metrics_before", "Before", "After"],
];

function scoreView(name, [before, after], [earlier, later]) {
  const { title, meaning, is_share: isShare } = metricFacts(name);
  const isCompared = Number.isFinite(before) && Number.isFinite(after);
  const gain = gainIn(name, before, after);
  const top = isShare ? Math.max(before, after, 1) : Math.max(before, after, 0) || 1;
  const line = (caption, value, tone) =>
    h("li", h("span", caption), bar(value / top, tone), h("span", metricText(name, value)));
  return h(
    "div.score",
    h("h3", title),
    h(
      "p.figure",
      metricText(name, after),
      isCompared &&
        metricText(name, before) !== metricText(name, after) &&
        h(`span.change.${gain > 0 ? "good" : "bad"}`, changeText(name, after - before)),
    ),
    isCompared && h("ul.bars", line(earlier, before, "idle"), line(later, after)),
    h("p.muted", meaning),
  );
}

/** `first` is the metric that matters most. */
export function scoresView(result, first) {
  const found = COMPARISONS.find(([field]) => Object.keys(result[field] ?? {}).length);
  const [field, ...captions] = found ?? [];
  const before = { ...result[field], ...result.baseline_reply_metrics };
  const after = { ...result.metrics, ...result.reply_metrics };
  const names = Object.keys(after).sort((one, other) => (other === first) - (one === first));
  const examples = result.eval_examples ?? result.examples;
  const unseen = result.eval_examples ? " that it was not trained on" : "";
  if (!names.length) return card({ title: "No score", text: "No examples were set aside to score it on." });
  return card(
    { title: "How good it is", text: examples && `On ${counted(examples, "example")}${unseen}.` },
    h(
      "div.scores",
      names.map((name) => scoreView(name, [before[name], after[name]], captions)),
    ),
  );
}

export function classesView(classes) {
  const rows = Object.entries(classes).sort(([, one], [, other]) => one.f1 - other.f1);
  const columns = [
    ["Class", ([name]) => name, "wraps"],
    ["F1", ([, { f1 }]) => h("span.metered", bar(f1), percent(f1))],
    ["Precision", ([, { precision }]) => percent(precision), "number.optional"],
    ["Recall", ([, { recall }]) => percent(recall), "number.optional"],
    ["Count", ([, { examples }]) => whole(examples), "number"],
  ];
  return card(
    { title: "Each class", text: "The weakest first. More examples of those help most." },
    shortened(rows, 8, (some) => table("Scores by class", columns, some)),
  );
}
