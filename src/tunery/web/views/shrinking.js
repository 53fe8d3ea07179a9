// What a smaller model costs in score, and saves in time and size.
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { figure, size, whole } from "./format.js";
import { metricFacts, metricText } from "./metrics.js";
import { card, table } from "./parts.js";

/** The source first, in one shape for optimize, export and prune. */
function contendersIn(result, metric) {
  if (result.candidates) {
    const { source, candidates, chosen } = result;
    return [source, ...candidates].map((one) => ({ ...one, isChosen: one.name === chosen.name }));
  }
  if (result.after) {
    return [
      { ...result.before, name: "source", score: result.metrics_before[metric] },
      { ...result.after, name: "pruned", score: result.metrics[metric] },
    ];
  }
  const { source_bytes: bytes, source_milliseconds: milliseconds } = result;
  return [
    { name: "source", score: result.source_metrics[metric], bytes, milliseconds },
    {
      name: `${result.format}, ${result.precision}`,
      score: result.metrics[metric],
      bytes: result.bytes,
      milliseconds: result.trials.at(-1).milliseconds,
    },
  ];
}

export function shrinkingView(result, metric) {
  const rows = contendersIn(result, metric);
  const [source, { title, lower_is_better: falls }] = [rows[0], metricFacts(metric)];
  const isTimed = rows.every((one) => one.milliseconds);
  const yText = (score) => metricText(metric, score);
  const axis = isTimed
    ? { xTitle: "Milliseconds for one example", of: (one) => one.milliseconds }
    : { xTitle: "Megabytes", of: (one) => one.bytes / 1e6 };
  const points = rows.map((one) => ({ name: one.name, points: [{ x: axis.of(one), y: one.score }] }));
  const verdict = ({ isChosen, passed }) =>
    isChosen ? h("span.badge.good", "chosen") : passed === false && h("span.badge.idle", "loses too much");
  const columns = [
    ["Model", (one) => [one.name, " ", verdict(one)]],
    [title, (one) => yText(one.score), "number"],
    isTimed && ["Latency", (one) => `${figure(one.milliseconds)} ms`, "number"],
    isTimed && [
      "Speed",
      (one) => `${(source.milliseconds / one.milliseconds).toFixed(1)}×`,
      "number.optional",
    ],
    source.bytes
      ? ["Size", (one) => size(one.bytes), "number"]
      : ["Parameters", (one) => whole(one.parameters), "number"],
  ];
  const heading = `Score against ${isTimed ? "latency" : "size"}`;
  const scored = result.choice_examples
    ? ` Scored on the ${whole(result.choice_examples)} rows that chose.`
    : "";
  const timed = isTimed ? " Timed on the machine that made it." : "";
  return card(
    { title: heading, text: `${falls ? "Lower" : "Higher"} and further left is better.${scored}${timed}` },
    Number.isFinite(source.score) &&
      chart({ title: heading, xText: figure, xStep: 0, yText, ...axis }).show(points),
    table("Models", columns, rows),
  );
}
