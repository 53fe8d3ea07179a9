// A run's loss, and its score on the held-out rows.
import { chart } from "./chart.js";
import { PALETTE } from "./colours.js";
import { h } from "./dom.js";
import { metricFacts, metricText } from "./metrics.js";
import { card } from "./parts.js";

const DRAWN_POINTS = 150;

function joined(one, other) {
  const steps = one.steps + other.steps;
  const loss = (one.loss * one.steps + other.loss * other.steps) / steps;
  const [low, high] = [Math.min(one.low, other.low), Math.max(one.high, other.high)];
  return { step: other.step, steps, loss, low, high };
}

/** At most `count` points, each with the mean and the range of the steps that it stands for. */
export function thinned(losses, count) {
  const bandOf = ({ step }) => Math.ceil(step / Math.ceil(losses.at(-1).step / count));
  const kept = [];
  for (const point of losses) {
    kept.push(kept.length && bandOf(kept.at(-1)) === bandOf(point) ? joined(kept.pop(), point) : point);
  }
  return kept;
}

export const lossPoints = ({ losses }) =>
  thinned(losses, DRAWN_POINTS).map(({ step, loss, low, high }) => ({ x: step, y: loss, low, high }));
export const scorePoints = ({ scores }, name) =>
  scores.map(({ step, metrics }) => ({ x: step, y: metrics[name] }));

/** Gives an element with `show(curves)`. */
export function curvesView(preferred) {
  const [loss, score] = [chart({ title: "Loss by step" }), chart({ title: "Held-out score by step" })];
  const choice = h("select", { "aria-label": "Metric", onchange: () => show(latest) });
  const lossCard = card({ title: "Loss", text: "How wrong it still is. This should fall." }, loss);
  const scoreCard = card(
    { title: "Score", text: "On examples that it never learns from.", aside: choice },
    score,
  );
  let latest;

  function show(curves) {
    latest = curves;
    const names = Object.keys(curves.scores.at(-1)?.metrics ?? {}).filter((name) => name !== "loss");
    if (!choice.length && names.length) {
      choice.append(
        ...names.map((name) => new Option(metricFacts(name).title, name, false, name === preferred)),
      );
    }
    choice.hidden = names.length < 2;
    loss.show([
      { name: "Training", points: lossPoints(curves) },
      { name: "Held out", points: scorePoints(curves, "loss"), dots: true },
    ]);
    const name = choice.value;
    const line = { name: metricFacts(name).title, points: scorePoints(curves, name), colour: PALETTE[2] };
    score.show([{ ...line, dots: true }], { yText: (value) => metricText(name, value) });
    return element;
  }

  const element = Object.assign(h("div.columns", lossCard, scoreCard), { show });
  return element;
}
