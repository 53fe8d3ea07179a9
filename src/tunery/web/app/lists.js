// A list of the API, one page at a time. However long it is, only that page is fetched and drawn.
import { h } from "../views/dom.js";
import { table } from "../views/parts.js";
import { get } from "./api.js";
import { poll, slot } from "./live.js";
import { button } from "./widgets.js";

/** Gives an element with `refresh()` and `filter(query)`. `nothing(query)` is shown for an empty list. */
export async function pagedList({ path, label, columns, nothing, query = {}, limit = 25, seconds = 3 }) {
  let [cursors, asked] = [[], 0];
  const turn = (change) => () => {
    change();
    return refresh();
  };
  const element = slot(
    ({ data, next, page }) => [
      data.length ? table(label, columns, data) : nothing(query),
      (next || page > 1) &&
        h(
          "div.row.apart",
          h("span.muted", `Page ${page}`),
          h(
            "div.row",
            page > 1 &&
              button(
                "",
                "Newer",
                turn(() => cursors.pop()),
              ),
            next &&
              button(
                "",
                "Older",
                turn(() => cursors.push(next)),
              ),
          ),
        ),
    ],
    "div.card.list",
  );

  async function refresh() {
    const own = ++asked;
    const found = await get(path, { ...query, limit, after: cursors.at(-1) });
    // The minute is there so that "5 min ago" stays true.
    const state = { ...found, query, page: cursors.length + 1, minute: new Date().getMinutes() };
    if (own === asked) element.show(state);
  }

  function filter(changes) {
    [query, cursors] = [{ ...query, ...changes }, []];
    return refresh();
  }

  await poll(seconds, refresh);
  return Object.assign(element, { refresh, filter });
}
