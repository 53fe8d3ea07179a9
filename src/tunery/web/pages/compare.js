// Several jobs on one chart, with their scores and the settings in which they differ.
import { get } from "../app/api.js";
import { select } from "../app/forms.js";
import { curveReader } from "../app/job-curves.js";
import { hasCurves, hasEnded, jobTitle } from "../app/job-views.js";
import { poll, slot } from "../app/live.js";
import { heading, link } from "../app/widgets.js";
import { chart } from "../views/chart.js";
import { PALETTE } from "../views/colours.js";
import { lossPoints, scorePoints } from "../views/curves.js";
import { h } from "../views/dom.js";
import { dotted, figure } from "../views/format.js";
import { gainIn, metricFacts, metricText } from "../views/metrics.js";
import { badge, card, table } from "../views/parts.js";

export const MOST_COMPARED = 8;

/** Names that occur twice get the end of their id. */
function namesOf(jobs) {
  const titles = jobs.map(jobTitle);
  const isShared = (title) => titles.indexOf(title) !== titles.lastIndexOf(title);
  return titles.map((title, place) => (isShared(title) ? `${title} ${jobs[place].id.slice(-6)}` : title));
}

function tablesView(runs) {
  const columnsOf = (first, cell) => [
    first,
    ...runs.map(({ id, name }, place) => [
      h("span.key", { style: { color: PALETTE[place] } }, h("span", link(["jobs", id], name))),
      (key) => cell(runs[place], key),
      "wraps",
    ]),
  ];
  const keysIn = (part) => [...new Set(runs.flatMap((run) => Object.keys(run[part])))];
  const score = ({ metrics, status }, name) => {
    if (name === null) return badge(status);
    const others = runs.map((run) => gainIn(name, run.metrics[name], metrics[name])).filter(Number.isFinite);
    const isBest = others.every((gain) => gain >= 0) && others.some((gain) => gain > 0);
    return [metricText(name, metrics[name]), " ", isBest && h("span.badge.good", "best")];
  };
  const setting = ({ spec }, key) =>
    typeof spec[key] === "string" ? spec[key] : JSON.stringify(spec[key] ?? null);
  const differing = keysIn("spec").filter((key) => new Set(runs.map((run) => setting(run, key))).size > 1);
  const isPartial = runs.some(({ status }) => status !== "succeeded");
  const metricColumn = ["Metric", (name) => (name === null ? "Status" : metricFacts(name).title)];
  return [
    card("Scores", table("Scores", columnsOf(metricColumn, score), [null, ...keysIn("metrics")])),
    card(
      {
        title: "Where their settings differ",
        text: isPartial
          ? "As they were asked for, since not all have succeeded."
          : "With all that was chosen for them.",
      },
      differing.length
        ? table(
            "Settings",
            columnsOf(["Setting", (key) => h("code", key)], (...pair) =>
              setting(...pair).replace(/^null$/, "–"),
            ),
            differing,
          )
        : h("p.muted", "They have the same settings."),
    ),
  ];
}

export async function comparePage({ query }) {
  const ids = (query.jobs ?? "").split(",").filter(Boolean).slice(0, MOST_COMPARED);
  if (ids.length < 2) throw new Error("Tick two or more jobs in the list of jobs, and press Compare.");
  const [readers, tables, lines] = [
    ids.map(curveReader),
    slot(tablesView),
    chart({ title: "Curves", height: 320 }),
  ];
  const choice = select([["", "Training loss"]], { "aria-label": "Curve", onchange: () => draw() });
  let [names, curves] = [[], []];

  function draw() {
    const metric = choice.value;
    const pointsOf = (one) =>
      metric ? scorePoints(one, metric) : lossPoints(one).map(({ x, y }) => ({ x, y }));
    const series = curves.map((one, place) => ({
      name: names[place],
      points: one ? pointsOf(one) : [],
      dots: metric,
    }));
    lines.show(series, { yText: metric ? (value) => metricText(metric, value) : figure });
  }

  await poll(2, async () => {
    const jobs = await Promise.all(ids.map((id) => get(["jobs", id])));
    const haveResults = jobs.every(({ status }) => status === "succeeded");
    const specs = await Promise.all(
      jobs.map(async (job) => (haveResults && (await get(["jobs", job.id, "result"])).spec) || job.spec),
    );
    curves = await Promise.all(jobs.map((job, place) => hasCurves(job) && readers[place](job)));
    names = namesOf(jobs);
    tables.show(
      jobs.map(({ id, status, metrics, dataset }, place) => ({
        id,
        status,
        metrics,
        name: names[place],
        spec: { dataset, ...dotted(specs[place]) },
      })),
    );
    for (const metric of new Set(jobs.filter(hasCurves).flatMap((job) => Object.keys(job.metrics)))) {
      const isNew = ![...choice.options].some(({ value }) => value === metric);
      if (isNew) choice.append(new Option(`${metricFacts(metric).title}, held out`, metric));
    }
    draw();
    return jobs.every(hasEnded);
  });
  return [
    heading({ back: "Jobs", title: `Comparing ${ids.length} jobs` }),
    curves.some(Boolean) && card({ title: "Curves", aside: choice }, lines),
    tables,
  ];
}
