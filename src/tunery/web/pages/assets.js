// What the pages of datasets and of models have in common.
import { list } from "../app/api.js";
import { versioned } from "../app/data-views.js";
import { removeButton } from "../app/removing.js";
import { can } from "../app/session.js";
import { ago, dateOf, downloadButton, heading, link } from "../app/widgets.js";
import { h } from "../views/dom.js";
import { sentence, size } from "../views/format.js";
import { badge, card, notice, table } from "../views/parts.js";

/** `kind` is datasets or models, and `own` the column that only that kind has. */
export const assetColumns = (kind, own) => [
  ["Name", (one) => [link([kind, one.id], one.name), h("small", `version ${one.version}`)], "wraps"],
  ["Task", ({ status, task }) => (status === "ready" ? task && sentence(task) : badge(status)), "wraps"],
  own,
  ["Size", ({ bytes }) => size(bytes), "number.optional"],
  ["Created", (one) => ago(one.created_at), "number.optional"],
];

export function assetHeading(kind, asset, ...buttons) {
  const [path, name, isReady] = [[kind, asset.id], versioned(asset), asset.status === "ready"];
  const source = asset.source?.startsWith("job_") ? link(["jobs", asset.source], "a job") : asset.source;
  const text = [
    `Version ${asset.version}, added by ${asset.created_by} on ${dateOf(asset.created_at)}`,
    source && [" from ", source],
  ];
  return [
    heading(
      { back: sentence(kind), title: asset.name, status: !isReady && asset.status, text },
      can("member") &&
        removeButton({ path, name, words: [kind, "delete", name], text: "This cannot be undone." }),
      isReady && downloadButton([...path, "download"], `${asset.name}-${asset.version}.zip`),
      isReady && can("member") && buttons,
    ),
    asset.error && notice("bad", "It could not be used", h("p", asset.error)),
  ];
}

export async function versionsCard(kind, asset, own) {
  const nameOf = ({ id, version }) =>
    id === asset.id ? h("strong", `${version} (this one)`) : link([kind, id], `Version ${version}`);
  const columns = [["Version", nameOf], own, ["Created", (one) => ago(one.created_at), "number"]];
  return card("Versions", table("Versions", columns, await list([kind], { name: asset.name, limit: 50 })));
}
