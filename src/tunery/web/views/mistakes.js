// What a model confuses, and examples of its worst and its best answers.
import { h } from "./dom.js";
import { counted, percent, whole } from "./format.js";
import { card, scrolling, shortened } from "./parts.js";
import { comparedView, samplesView } from "./records.js";

export function confusionView({ unit, labels, counts, totals, classes }) {
  const names = labels.map((label) => label ?? "(nothing)");
  const cell = (row) => (count, column) => {
    const share = count / (totals[row] || 1);
    const text = unit !== "pixels" ? whole(count) : share < 0.005 ? "" : percent(share);
    const title = `${whole(count)} of ${names[row]} taken for ${names[column]}`;
    const options = { title, style: { "--share": 0.15 + 0.85 * share } };
    return count ? h(row === column ? "td.right" : "td.wrong", options, text) : h("td");
  };
  const heading = (scope) => (name) => h("th", { scope, title: name }, h("span", name));
  const isCramped = names.length > 5 || names.some((name) => name.length > 10);
  const some = classes > labels.length ? ` These are the ${labels.length} most confused of ${classes}.` : "";
  return card(
    { title: "What it confuses", text: `The ${unit} of each class, by what the model took them for.${some}` },
    scrolling(
      "Confusion matrix",
      h(
        isCramped ? "table.confusion.cramped" : "table.confusion",
        h(
          "thead",
          h(
            "tr",
            h("td", h("small", "The model says →"), h("small", "Labelled ↓")),
            names.map(heading("col")),
          ),
        ),
        h(
          "tbody",
          counts.map((own, row) => h("tr", heading("row")(names[row]), own.map(cell(row)))),
        ),
      ),
    ),
  );
}

export function examplesViews({ examined, wrong, worst, best }, noun) {
  const view = (samples) =>
    samplesView(samples, ({ record, prediction }) => comparedView(record, prediction));
  const all = counted(examined, noun);
  const text = wrong === null ? `The furthest off, of ${all}.` : `It gets ${whole(wrong)} of ${all} wrong.`;
  return [
    worst.length > 0 &&
      card(
        { title: "Its worst mistakes", text: `${text} Sometimes it is the label that is wrong.` },
        shortened(worst, 6, view),
      ),
    best.length > 0 &&
      card(
        {
          title: wrong === null ? "Its best answers" : "Where it does well",
          text: wrong === 0 && `It gets all ${all} right.`,
        },
        view(best),
      ),
  ];
}
