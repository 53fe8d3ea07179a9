// What the server, or the report, says of each metric. One that it does not know is a plain number.
import { figure, percent } from "./format.js";

let knownMetrics = new Map();

export function useMetrics(metrics) {
  knownMetrics = new Map(Object.entries(metrics));
}

export const metricFacts = (name) => knownMetrics.get(name) ?? { title: name, meaning: "" };

export function metricText(name, value) {
  return metricFacts(name).is_share && Number.isFinite(value) ? percent(value, 1) : figure(value);
}

/** Above 0 if `after` is the better one. */
export const gainIn = (name, before, after) =>
  (after - before) * (metricFacts(name).lower_is_better ? -1 : 1);

export function changeText(name, change) {
  const amount = Math.abs(change);
  const text = metricFacts(name).is_share ? `${(100 * amount).toFixed(1)} points` : figure(amount);
  return `${change < 0 ? "−" : "+"}${text}`;
}
