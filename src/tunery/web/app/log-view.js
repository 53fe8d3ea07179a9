import { h } from "../views/dom.js";

/** An element with `show(text)`. It follows the end, unless the reader has scrolled up or is selecting. */
export function logView() {
  const element = h("pre.log", { tabindex: 0, role: "group", "aria-label": "Log" });
  const toEnd = () => (element.scrollTop = element.scrollHeight);
  element.show = (text) => {
    const isAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 40;
    const isSelecting = !getSelection().isCollapsed && element.contains(getSelection().anchorNode);
    if (!isAtEnd || isSelecting) return false;
    element.textContent = text || "Nothing has been written yet.";
    toEnd();
    return true;
  };
  new ResizeObserver(toEnd).observe(element);
  return element;
}
