// A finished run, as the console and report.html both show it.
import { curvesView } from "./curves.js";
import { h } from "./dom.js";
import { dotted, duration, plain, whole } from "./format.js";
import { importanceView, leaderboardView } from "./leaderboard.js";
import { classesView, scoresView } from "./scores.js";
import { confusionView, examplesViews } from "./mistakes.js";
import { facts, warningsView } from "./parts.js";
import { repliesView, writingsView } from "./replies.js";
import { shrinkingView } from "./shrinking.js";

export function settingsView(spec) {
  const given = Object.entries(dotted(spec)).filter(([, value]) => value !== null && value?.length !== 0);
  if (!given.length) return h("p.muted", "Nothing was set, so everything is chosen from the data.");
  return facts(
    given.map(([key, value]) => [key, typeof value === "string" ? value : JSON.stringify(value)]),
    "settings",
  );
}

function runFacts({ spec, steps, best_step: best, train_examples: examples, seconds }) {
  return facts([
    ["Started from", spec.model ? plain(spec.model).split("/").at(-1) : "Nothing"],
    ["Trained on", `${whole(examples)} examples`],
    ["Steps", steps && whole(steps)],
    ["Kept", steps && best !== steps && `Step ${whole(best)}, for its ${spec.train.best_metric}`],
    ["Time", duration(seconds)],
  ]);
}

/** `next` comes after the scores, and before the details. */
export function reportView({ result, metric, curves, findings }, { next, linkTo } = {}) {
  const [scores, isSearch] = [scoresView(result, metric), "best_trial" in result];
  if (result.train_examples) scores.append(runFacts(result));
  const classes = Object.keys(result.classes ?? {}).length > 0 && classesView(result.classes);
  const confusion = findings?.confusion && confusionView(findings.confusion);
  return [
    scores,
    warningsView(result.warnings),
    (result.source_metrics || result.after) && shrinkingView(result, metric),
    isSearch && leaderboardView(result.trials, metric, result.best_trial, linkTo),
    isSearch && importanceView(result.importance),
    next,
    result.replies && repliesView(result),
    result.samples && writingsView(result.samples),
    curves?.losses.length > 0 && curvesView(metric).show(curves),
    findings?.confusion?.labels.length > 8 ? [confusion, classes] : h("div.columns", confusion, classes),
    findings && examplesViews(findings, isSearch ? "validation example" : "example"),
  ];
}
