// The plain pieces that every view is made of.
import { h } from "./dom.js";
import { counted, percent } from "./format.js";

/** `heading` is a title, or { title, text, aside }. */
export function card(heading, ...children) {
  const { title, text, aside } = typeof heading === "string" ? { title: heading } : heading;
  const top = h("header", h("div", h("h2", title), text && h("p.muted", text)), aside);
  return h("section.card", top, children);
}

/** `tone` is info, good, warning or bad. */
export const notice = (tone, title, ...children) =>
  h(`div.notice.${tone}`, title && h("strong", title), children);

export function warningsView(warnings, title = `${counted(warnings.length, "thing")} to know`) {
  return (
    warnings.length > 0 &&
    notice(
      "warning",
      title,
      h(
        "ul",
        warnings.map((text) => h("li", text)),
      ),
    )
  );
}

/** Pairs of a name and a value; those with no value are left out. */
export function facts(pairs, kind = "facts") {
  const known = pairs.filter(([, value]) => value);
  return h(
    `dl.${kind}`,
    known.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

/** A region that the keyboard can scroll. */
export const scrolling = (label, child) =>
  h("div.scrolling", { role: "group", "aria-label": label, tabindex: 0 }, child);

/** A column is [title, cell(row), classes]. Those of the class `optional` give way on a phone. */
export function table(label, columns, rows) {
  const shown = columns.filter(Boolean);
  const heading = ([title, , kind = ""]) =>
    h(`th.${kind}`, { scope: "col" }, kind.includes("untitled") ? h("span.unseen", title) : title);
  const line = (row) =>
    h(
      "tr",
      shown.map(([, cell, kind = ""]) => h(`td.${kind}`, [cell(row)])),
    );
  return scrolling(label, h("table", h("thead", h("tr", shown.map(heading))), h("tbody", rows.map(line))));
}

export function bar(share, tone = "") {
  return h(`span.bar.${tone}`, h("span", { style: { width: percent(Math.min(Math.max(share, 0), 1), 2) } }));
}

/** Rows of [name, share, text]. */
export function bars(rows) {
  const line = ([name, share, text]) =>
    h("li", h("span", { title: name }, name), bar(share), h("span", text));
  return h("ul.bars", rows.map(line));
}

/** The first few, and the rest on request. */
export function shortened(items, most, view) {
  if (items.length <= most + 2) return view(items);
  const rest = items.slice(most);
  const more = h("details.more", h("summary", `Show ${rest.length} more`), view(rest));
  return [view(items.slice(0, most)), more];
}

const TONES = {
  good: ["succeeded", "ready", "done"],
  busy: ["running", "starting", "checking", "updating", "pausing", "cancelling"],
  bad: ["failed"],
  warning: ["paused", "queued", "draining"],
};

export const toneOf = (status) => Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "idle";
export const badge = (status) => h(`span.badge.${toneOf(status)}`, status);
