// Workflows, and the graph of one.
import { get, post } from "../app/api.js";
import { scoreText } from "../app/catalogue.js";
import { hasEnded } from "../app/job-views.js";
import { pagedList } from "../app/lists.js";
import { poll, slot } from "../app/live.js";
import { removeButton } from "../app/removing.js";
import { can } from "../app/session.js";
import { ago, button, dateOf, empty, heading, link, pathTo } from "../app/widgets.js";
import { h, svg } from "../views/dom.js";
import { duration } from "../views/format.js";
import { badge, bar, card, scrolling, table, toneOf, warningsView } from "../views/parts.js";

const NODE = { width: 196, height: 72, across: 52, down: 20 };

/** Each task goes in the column after the last one that it needs. */
function layOut(tasks) {
  const [places, heights] = [new Map(), []];
  for (const { name, after } of tasks) {
    const column = Math.max(-1, ...after.map((one) => places.get(one)?.column ?? -1)) + 1;
    heights[column] = (heights[column] ?? 0) + 1;
    places.set(name, { column, row: heights[column] - 1 });
  }
  const rows = Math.max(...heights);
  for (const place of places.values()) {
    place.x = place.column * (NODE.width + NODE.across);
    place.y = (place.row + (rows - heights[place.column]) / 2) * (NODE.height + NODE.down);
  }
  const width = heights.length * (NODE.width + NODE.across) - NODE.across;
  return { places, width, height: rows * (NODE.height + NODE.down) - NODE.down };
}

function graphView(tasks) {
  const { places, width, height } = layOut(tasks);
  const pixels = (sizes) =>
    Object.fromEntries(Object.entries(sizes).map(([name, one]) => [name, `${one}px`]));
  const edge = (from, to) => {
    const [x1, y1, x2, y2] = [from.x + NODE.width, from.y + NODE.height / 2, to.x, to.y + NODE.height / 2];
    const bend = x2 - NODE.across / 2;
    return svg("path", {
      d: `M${x1} ${y1}H${x2 - NODE.across}C${bend} ${y1} ${bend} ${y2} ${x2} ${y2}m-7 -4l6 4-6 4`,
    });
  };
  const edges = tasks.flatMap(({ name, after }) =>
    after.filter((one) => places.has(one)).map((one) => edge(places.get(one), places.get(name))),
  );
  const node = ({ name, action, status, job }) => {
    const { x: left, y: top } = places.get(name);
    const style = pixels({ left, top, width: NODE.width, height: NODE.height });
    return h(
      `a.${toneOf(status)}`,
      { href: pathTo(["jobs", job]), style },
      h("strong", name),
      h("span.row.apart", h("small.muted", action), badge(status)),
    );
  };
  return scrolling(
    "Graph",
    h(
      "div.graph",
      { style: pixels({ width, height }) },
      svg("svg", { width, height, "aria-hidden": "true" }, edges),
      tasks.map(node),
    ),
  );
}

const TASK_COLUMNS = [
  ["Task", ({ name, job }) => link(["jobs", job], name)],
  ["Status", ({ status }) => badge(status)],
  ["After", ({ after }) => after.join(", "), "wraps.optional"],
  ["Note", (task) => task.error ?? task.waiting_for ?? scoreText(task.metrics), "wraps"],
  ["Took", ({ seconds }) => seconds > 0 && duration(seconds), "number.optional"],
];

function workflowView(workflow, showMoved) {
  const { id, name, status, tasks } = workflow;
  const path = ["workflows", id];
  const move = (label) => button("", label, () => post([...path, label.toLowerCase()]).then(showMoved));
  const text = `Started by ${workflow.created_by} on ${dateOf(workflow.created_at)}`;
  const removal = {
    path,
    name,
    words: ["workflow", "delete", id],
    text: "Its jobs go too. Its datasets stay.",
  };
  return [
    heading(
      { back: "Workflows", title: name, status, text },
      can("member") && [
        hasEnded(workflow) ? removeButton(removal) : move("Cancel"),
        ["failed", "cancelled"].includes(status) && move("Retry"),
      ],
    ),
    warningsView(workflow.warnings),
    card("Graph", graphView(tasks)),
    h("div.card.list", table("Tasks", TASK_COLUMNS, tasks)),
  ];
}

export async function workflowPage({ id }) {
  const view = slot((workflow) => workflowView(workflow, view.show));
  await poll(2, async () => void view.show(await get(["workflows", id])));
  return view;
}

export async function workflowsPage() {
  const progress = ({ tasks }) => {
    const done = tasks.filter(({ status }) => status === "succeeded").length;
    return h("span.metered", bar(done / tasks.length), `${done}/${tasks.length}`);
  };
  const how = [
    "A workflow joins several tasks. Submit one with ",
    h("code", "tunery workflow submit FILE"),
    ".",
  ];
  return [
    heading({ title: "Workflows" }),
    await pagedList({
      path: ["workflows"],
      label: "Workflows",
      columns: [
        [
          "Workflow",
          (one) => [link(["workflows", one.id], one.name), h("small", `by ${one.created_by}`)],
          "wraps",
        ],
        ["Status", ({ status }) => badge(status)],
        ["Tasks done", progress, "optional"],
        ["Created", (one) => ago(one.created_at), "number.optional"],
      ],
      nothing: () => empty("workflows", "No workflows yet", how),
    }),
  ];
}
