// The server's tasks, actions and presets. The console has no list of its own.
import { metricFacts, metricText, useMetrics } from "../views/metrics.js";

export const catalogue = {};

export function useCatalogue(found) {
  Object.assign(catalogue, found);
  useMetrics(found.metrics);
}

export const taskNamed = (name) => catalogue.tasks.find((task) => task.name === name);
export const actionNamed = (name) => catalogue.actions.find((action) => action.name === name);

/** The metric that people are shown. A job does not say its task, but its metrics do. */
export function mainMetric(metrics) {
  const task = catalogue.tasks.find((one) => one.metrics.every((name) => name in metrics));
  return task?.metrics[0] ?? Object.keys(metrics)[0];
}

export function scoreText(metrics) {
  const name = mainMetric(metrics);
  return name && `${metricFacts(name).title} ${metricText(name, metrics[name])}`;
}
