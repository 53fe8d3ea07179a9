// What a model writes, beside the model that it was tuned from.
import { h } from "./dom.js";
import { metricFacts, metricText } from "./metrics.js";
import { card, shortened } from "./parts.js";

const writtenView = (title, text, kind = "") =>
  h(
    `div.reply.${kind}`,
    h("small", title),
    h("p.written", { dir: "auto", tabindex: 0 }, text || "(nothing)"),
  );

function replyView({ prompt, reference, text, baseline_text: base, scores, place }) {
  const marks = Object.entries(scores).map(
    ([name, one]) => `${metricFacts(name).title} ${metricText(name, one)}`,
  );
  return h(
    "li",
    writtenView("Asked", prompt, "asked"),
    h(
      "div.replies",
      base !== null && writtenView("Base model", base),
      writtenView("Tuned model", text, "tuned"),
      writtenView("Expected", reference),
    ),
    h("small.place", [place, ...marks].join(" · ")),
  );
}

export function repliesView({ replies, tallies = {} }) {
  const tallied = Object.entries(tallies)
    .filter(([, { better, worse }]) => better || worse)
    .map(
      ([name, { replies: all, better, worse }]) =>
        `By ${metricFacts(name).title}, ${better} of ${all} beat the base model's, and ${worse} do worse.`,
    );
  return card(
    { title: "Replies, side by side", text: tallied.join(" ") },
    shortened(replies, 5, (some) => h("ul.samples.wide", some.map(replyView))),
  );
}

export function writingsView(samples) {
  const sampleView = ({ prompt, text }) =>
    h("li", writtenView("Given", prompt), writtenView("Written", text, "tuned"));
  return card("What it writes", h("ul.samples", samples.map(sampleView)));
}
