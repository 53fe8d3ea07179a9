// A deployment's requests while the page is open, from the running totals of its replicas.
import { chart } from "../views/chart.js";
import { PALETTE } from "../views/colours.js";
import { h } from "../views/dom.js";
import { figure, whole } from "../views/format.js";
import { card, facts } from "../views/parts.js";
import { call, pageSignal } from "./api.js";
import { slot } from "./live.js";

const SECONDS_SHOWN = 300;

async function totalsOf(name) {
  const response = await call("GET", `v2/models/${encodeURIComponent(name)}/stats`, { signal: pageSignal() });
  const { success, fail } = (await response.json()).model_stats[0].inference_stats;
  return { time: Date.now() / 1000, answered: success.count, failed: fail.count, ms: success.ns / 1e6 };
}

/** Gives an element with `look()`, to call while the deployment answers. */
export function trafficCard(name) {
  const axis = { xTitle: "Seconds ago", xText: (x) => whole(Math.abs(x)), height: 180 };
  const [rate, latency] = ["Requests a second", "Milliseconds a request"].map((title) =>
    chart({ title, ...axis }),
  );
  const summary = slot((totals) =>
    totals
      ? facts(
          [
            ["Answered", whole(totals.answered)],
            ["Failed", whole(totals.failed)],
            ["Mean time", totals.answered ? `${figure(totals.ms / totals.answered)} ms` : "–"],
          ],
          "facts.large-facts",
        )
      : h("p.muted", "Its replicas give no figures just now."),
  );
  let [last, spans] = [null, []];

  async function look() {
    const now = await totalsOf(name).catch(() => null);
    summary.show(now && { ...now, time: null });
    // The totals start from 0 with each new replica.
    if (now && last && now.answered >= last.answered && now.failed >= last.failed) {
      const change = Object.fromEntries(Object.keys(now).map((key) => [key, now[key] - last[key]]));
      spans = [...spans, { ...change, end: now.time }].filter(({ end }) => end > now.time - SECONDS_SHOWN);
    }
    last = now;
    const points = (y) => spans.map((span) => ({ x: span.end - spans.at(-1).end, y: y(span) }));
    rate.show([
      { name: "Answered a second", points: points(({ answered, time }) => answered / time) },
      { name: "Failed a second", points: points(({ failed, time }) => failed / time), colour: PALETTE[5] },
    ]);
    const mean = points(({ ms, answered }) => ms / answered);
    latency.show([{ name: "Milliseconds a request", points: mean, dots: true, colour: PALETTE[2] }]);
  }

  const text =
    "The totals count from when its replicas started, and the charts from when you opened this page.";
  const element = card(
    { title: "Live traffic", text },
    summary,
    h("div.columns", rate.show([]), latency.show([])),
  );
  return Object.assign(element, { look });
}
