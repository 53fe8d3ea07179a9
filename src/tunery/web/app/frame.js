// The menu, and the place where a page goes.
import { fill, h } from "../views/dom.js";
import { pageSignal } from "./api.js";
import { icon } from "./icons.js";
import { can, session, signOut } from "./session.js";
import { isFromLeaving } from "./toasts.js";
import { empty, heading, waiting } from "./widgets.js";

const SECTIONS = [
  ["start", "New model", "member"],
  ["jobs", "Jobs"],
  ["datasets", "Datasets"],
  ["models", "Models"],
  ["deployments", "Deployments"],
  ["workflows", "Workflows"],
  ["admin", "Organisation"],
];
const BELONGS_TO = { "new-job": "jobs", compare: "jobs", review: "datasets" };
const THEME = "tunery.theme";

const [main, menu, { style }] = [
  h("main.stack"),
  h("nav", { "aria-label": "Sections" }),
  document.documentElement,
];
const iconButton = (name, label, onclick) =>
  h("button.quiet", { "aria-label": label, title: label, onclick }, icon(name));
const opener = iconButton("menu", "Menu", () => (opener.ariaExpanded = opener.ariaExpanded !== "true"));
style.colorScheme = localStorage.getItem(THEME) ?? "";

export const brand = () => h("div.brand", h("img", { src: "console/icon.svg", alt: "" }), "tunery");

function switchTheme() {
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme =
    style.colorScheme && style.colorScheme !== usual ? "" : usual === "dark" ? "light" : "dark";
  localStorage.setItem(THEME, style.colorScheme);
}

function focusHeading() {
  const title = main.querySelector("h1");
  title?.setAttribute("tabindex", -1);
  title?.focus({ preventScroll: true });
}

export function showFrame() {
  const { member, role, org } = session.me;
  fill(
    menu,
    SECTIONS.filter(([, , needed = "viewer"]) => can(needed)).map(([name, title]) =>
      h("a", { href: `#/${name}` }, icon(name), title),
    ),
    h("a", { href: "swagger", target: "_blank" }, icon("book"), "API reference"),
  );
  opener.classList.add("menu");
  // A file that misses the drop zone would replace the page.
  const keepPage = (event) =>
    event.dataTransfer.types.includes("Files") && event.target.type !== "file" && event.preventDefault();
  ["dragover", "drop"].forEach((name) => addEventListener(name, keepPage));
  document.body.prepend(
    h(
      "div.frame",
      h(
        "header.side",
        h(
          "div",
          h("button.skip", { onclick: focusHeading }, "Skip to the page"),
          h("div.row.apart", brand(), opener),
          menu,
          h(
            "div.account",
            h("div", h("strong", member), h("small.muted", `${role} of ${org}`)),
            iconButton("theme", "Switch between light and dark", switchTheme),
            iconButton("leave", "Sign out", signOut),
          ),
        ),
      ),
      main,
    ),
  );
}

export async function showPage(section, page) {
  const [signal, wasOnATab] = [pageSignal(), document.activeElement?.closest(".tabs")];
  for (const link of menu.children) {
    link.ariaCurrent = link.hash === `#/${BELONGS_TO[section] ?? section}` ? "page" : null;
  }
  opener.ariaExpanded = false;
  document.querySelectorAll("dialog").forEach((one) => one.close());
  main.ariaBusy = true;
  const slow = setTimeout(() => signal.aborted || fill(main, waiting("Loading…")), 300);
  let content;
  try {
    content = await page();
  } catch (error) {
    if (isFromLeaving(error)) return;
    content = [heading({ title: "This page cannot be shown" }), h("div.card", empty("alert", error.message))];
  } finally {
    clearTimeout(slow);
  }
  if (signal.aborted) return;
  fill(main, content).ariaBusy = false;
  document.title = `${main.querySelector("h1").textContent} · tunery`;
  scrollTo(0, 0);
  const tab = wasOnATab && main.querySelector(".tabs [aria-current]");
  if (tab) tab.focus();
  else focusHeading();
}
