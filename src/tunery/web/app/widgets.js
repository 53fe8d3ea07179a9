// The pieces that the console's pages share, beyond those of views/parts.js.
import { h } from "../views/dom.js";
import { duration } from "../views/format.js";
import { badge } from "../views/parts.js";
import { download, queryText } from "./api.js";
import { icon } from "./icons.js";
import { toast, toastError } from "./toasts.js";

export const pathTo = (parts, query) => `#/${parts.map(encodeURIComponent).join("/")}${queryText(query)}`;
export const link = (parts, ...children) => h("a", { href: pathTo(parts) }, children);
export const linkButton = (href, kind, ...children) => h(`a.button.${kind}`, { href }, children);
export const waiting = (text) => h("p.waiting", text);
export const reloadPage = () => dispatchEvent(new Event("hashchange"));

export function go(parts, query) {
  location.hash = pathTo(parts, query);
}

/** Keeps a filter in the address, without drawing the page again. */
export const remember = (parts, query) => history.replaceState(null, "", pathTo(parts, query));

/** `back` is the title of the section that the page belongs to. */
export function heading({ back, title, status, text }, ...buttons) {
  return h(
    "header.heading",
    h(
      "div",
      back && h("a.back", { href: pathTo([back.toLowerCase()]) }, `← ${back}`),
      h("div.row", h("h1", title), status && badge(status)),
      text && h("p.muted", text),
    ),
    h("div.row", buttons),
  );
}

export const empty = (picture, title, text, button) =>
  h("div.empty", icon(picture), h("h2", title), text && h("p.muted", text), button);

export function tabs(parts, titles, current) {
  const tab = ([name, title]) =>
    h("a", { href: pathTo([...parts, name]), "aria-current": name === current && "page" }, title);
  return h(
    "nav.tabs",
    { "aria-label": "Parts of this page" },
    Object.entries(titles)
      .filter(([, one]) => one)
      .map(tab),
  );
}

/** Does `work` once at a time. Unlike `disabled`, that leaves the keyboard where it is. */
export async function whileBusy(control, work) {
  if (control.ariaDisabled === "true") return;
  control.ariaDisabled = true;
  try {
    await work();
  } finally {
    control.ariaDisabled = null;
  }
}

/** `kind` is its classes. If its work fails, it says why. */
export function button(kind, label, work, options = {}) {
  const onclick = () => whileBusy(element, work).catch(toastError);
  const element = h(`button.${kind}`, { type: "button", onclick, ...options }, [label]);
  return element;
}

export function downloadButton(path, name, label = "Download") {
  return button("", [icon("download"), label], () => {
    toast(`Fetching ${name}…`, "info");
    return download(path, name);
  });
}

async function copy(element) {
  // Browsers offer their clipboard only over HTTPS and on this machine.
  if (navigator.clipboard) return navigator.clipboard.writeText(element.textContent);
  getSelection().selectAllChildren(element);
  document.execCommand("copy");
}

/** An element with `show(text)`. */
export function codeBlock(title, text = "") {
  const [code, word] = [h("pre", text), h("span", { "aria-live": "polite" }, "Copy")];
  const copier = button("quiet", [icon("copy"), word], async () => {
    await copy(code);
    word.textContent = "Copied";
    setTimeout(() => (word.textContent = "Copy"), 2000);
  });
  const show = (later) => (code.textContent = later);
  return Object.assign(h("div.code", h("div.row.apart", h("span", title), copier), code), { show });
}

export const secondsBetween = (from, to) => (new Date(to ?? Date.now()) - new Date(from)) / 1000;
export const dateOf = (time) =>
  new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });

export function ago(time) {
  const seconds = secondsBetween(time);
  const text = seconds < 90 ? "just now" : seconds < 7 * 86400 ? `${duration(seconds)} ago` : dateOf(time);
  return h("time", { datetime: time, title: dateOf(time) }, text);
}
