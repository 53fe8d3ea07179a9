// The trials of a search, best first.
import { h } from "./dom.js";
import { duration, percent, plain, sentence, whole } from "./format.js";
import { gainIn, metricFacts, metricText } from "./metrics.js";
import { badge, bars, card, table } from "./parts.js";

/** `linkTo(trial)` gives the address of a trial's own page, if it has one. */
export function leaderboardView(trials, metric, best, linkTo = () => null) {
  const isScored = (trial) => Number.isFinite(trial.metrics?.[metric]);
  // A trial that was stopped early has not had the same chance, so it ranks below those that finished.
  const rank = (trial) => (trial.number === best) + (trial.status === "succeeded") + isScored(trial);
  const ranked = trials.toSorted(
    (one, other) =>
      rank(other) - rank(one) || gainIn(metric, one.metrics?.[metric], other.metrics?.[metric]) || 0,
  );
  const nameOf = (trial) => {
    const [name, href] = [`Trial ${trial.number}`, linkTo(trial)];
    return [
      href ? h("a", { href }, name) : name,
      " ",
      trial.number === best && h("span.badge.good", "best"),
      " ",
      trial.number === 1 && h("span.badge.idle", "default"),
    ];
  };
  const settingColumn = (key) => [
    h("span", { title: key }, sentence(key.split(".").pop())),
    (trial) => plain(trial.settings[key]),
    "number",
  ];
  const columns = [
    ["Trial", nameOf],
    [metricFacts(metric).title, (trial) => metricText(metric, trial.metrics?.[metric]), "number"],
    ["Status", (trial) => h("span", { title: trial.error }, badge(trial.status))],
    ...Object.keys(trials[0].settings).map(settingColumn),
    ["Steps", (trial) => whole(trial.steps), "number"],
    ["Time", (trial) => duration(trial.seconds), "number"],
  ];
  return card(
    { title: "Leaderboard", text: "Each trial's score on the validation rows." },
    table("Trials", columns, ranked),
  );
}

export function importanceView(importance) {
  const rows = Object.entries(importance).sort(([, one], [, other]) => other - one);
  return (
    rows.length > 0 &&
    card(
      { title: "What mattered", text: "Each setting's share of the differences between the trials." },
      bars(rows.map(([key, share]) => [key, share, percent(share)])),
    )
  );
}
