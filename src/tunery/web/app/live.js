// Views that keep themselves current.
import { fill, h } from "../views/dom.js";
import { pageSignal, pause } from "./api.js";
import { toastError } from "./toasts.js";

/** Runs `look` now, and then again until it gives true or the page is left. */
export async function poll(seconds, look) {
  const signal = pageSignal();
  const again = async () => {
    do await pause(seconds, signal);
    while (document.hidden || !(await look()));
  };
  if (!(await look())) again().catch(toastError);
}

/** The first thing that `look` gives. */
export async function until(look) {
  const signal = pageSignal();
  for (;;) {
    const found = await look();
    if (found) return found;
    await pause(1, signal);
  }
}

const markOf = (element) =>
  [element.tagName, element.getAttribute("href") ?? element.ariaLabel ?? element.textContent].join();

/** As `fill`, but the keyboard stays on the same control, and a wide table where it was scrolled to. */
export function refill(element, ...children) {
  const focused = element.contains(document.activeElement) && markOf(document.activeElement);
  const scrolled = [...element.querySelectorAll(".scrolling")].map((one) => one.scrollLeft);
  fill(element, children);
  element
    .querySelectorAll(".scrolling")
    .forEach((one, place) => scrolled[place] && one.scroll(scrolled[place], 0));
  if (!focused) return;
  const controls = [...element.querySelectorAll("a, button, input, select, summary, [tabindex]")];
  // Never another button, which a second press of Enter would set off.
  element.tabIndex = -1;
  (controls.find((one) => markOf(one) === focused) ?? element).focus({ preventScroll: true });
}

/** An element with `show(data)`, which is drawn again only when the data has changed. */
export function slot(view, selector = "div.stack") {
  const element = h(selector);
  let shown;
  element.show = (data) => {
    const now = JSON.stringify([data]);
    if (now !== shown) refill(element, view(data));
    shown = now;
    return element;
  };
  return element;
}
