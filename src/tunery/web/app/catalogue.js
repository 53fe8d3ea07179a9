// The server's tasks, actions and presets. The console has no list of its own.
import { metricFacts, metricText, useMetrics } from "../views/metrics.js";

export const catalogue = {};

export function useCatalogue(found) {
  Object.assign(catalogue, found);
  useMetrics(found.metrics);
}

export const taskNamed = (name) => catalogue.tasks.find((task) => task.name === name);
/** For a model whose task is not known, or no longer installed, a text is the best guess. */
export const taskOrText = (name) => taskNamed(name) ?? { inputs: ["text"], example: {}, lacks: [] };
export const actionNamed = (name) => catalogue.actions.find((action) => action.name === name);

/** The metric that people are shown. A job does not say its task, but its metrics do. */
export function mainMetric(metrics) {
  const fitting = catalogue.tasks.filter((one) => one.metrics.every((name) => name in metrics));
  const [task] = fitting.sort((one, other) => other.metrics.length - one.metrics.length);
  return task?.metrics[0] ?? Object.keys(metrics)[0];
}

export function scoreText(metrics) {
  const name = mainMetric(metrics);
  return name && `${metricFacts(name).title} ${metricText(name, metrics[name])}`;
}
