// The organisation: its quotas, members, keys, credentials, webhooks and audit log.
import { get, post, send } from "../app/api.js";
import { assignments, command } from "../app/command.js";
import { formDialog } from "../app/forms.js";
import { icon } from "../app/icons.js";
import { keyDialog, showSecret } from "../app/keys.js";
import { pagedList } from "../app/lists.js";
import { poll, slot } from "../app/live.js";
import { removeButton } from "../app/removing.js";
import { can, rolesUpTo, session } from "../app/session.js";
import { toastError } from "../app/toasts.js";
import { ago, button, dateOf, empty, heading, reloadPage, tabs } from "../app/widgets.js";
import { h } from "../views/dom.js";
import { sentence, size, whole } from "../views/format.js";
import { bar, card, facts } from "../views/parts.js";
import { askForCredential } from "./credential-form.js";

const ROLE = {
  name: "role",
  label: "Role",
  options: rolesUpTo("admin"),
  help: "A viewer reads, and asks models. A member also runs jobs. An admin also manages people and secrets.",
};
const CREATED = ["Created", (one) => ago(one.created_at), "number.optional"];
const adder = (label, ask) => button("primary", [icon("plus"), label], ask);

/** The column in which a row can be removed. `words` come before its id in the command. */
function removal(kind, words, verb, text, nameOf = (row) => row.name) {
  const cell = (row) =>
    !row.revoked_at &&
    removeButton({
      path: [kind, row.id],
      words: [...words, row.id],
      name: nameOf(row),
      verb,
      text,
      kind: "quiet",
      then: reloadPage,
    });
  return [verb, cell, "untitled"];
}

const listOf = (kind, columns, text) =>
  pagedList({
    path: [kind],
    label: sentence(kind),
    columns,
    seconds: 10,
    nothing: () => empty("admin", `No ${kind} yet`, text),
  });

function askForSettings(settings) {
  const cleared = Object.fromEntries(Object.keys(settings).map((key) => [key, null]));
  formDialog({
    title: "Settings",
    submit: "Save",
    fields: [
      {
        name: "retention_days",
        label: "Days to keep ended jobs and unused datasets",
        type: "number",
        step: "any",
        placeholder: "for ever",
      },
      {
        name: "artifacts_url",
        label: "A bucket folder that gets each job's files",
        placeholder: "s3://models/tunery",
      },
      { name: "artifacts_credential", label: "The credential for it" },
    ].map((one) => ({ ...one, value: settings[one.name] })),
    command: (values) => command(["admin", "org"], { set: assignments({ ...cleared, ...values }) }),
    work: (values) => send("PATCH", ["org"], { ...cleared, ...values }),
    then: reloadPage,
  });
}

async function usageTab() {
  const { quotas, settings } = await get(["org"]);
  const meter = ([name, used]) => {
    const [text, most] = [name.endsWith("bytes") ? size : whole, quotas[name]];
    return h(
      "div.score",
      h("h3", name === "gpus" ? "GPUs" : sentence(name.replace("_bytes", ""))),
      h("p.figure", text(used), h("span.change.idle", most === null ? "no limit" : `of ${text(most)}`)),
      bar(most === null ? 0 : most ? used / most : 1, most !== null && used >= most ? "bad" : ""),
    );
  };
  const meters = slot((usage) => Object.entries(usage).map(meter), "div.scores.quotas");
  await poll(5, async () => void meters.show(await get(["org", "usage"])));
  const aside = can("admin") && button("", "Change", () => askForSettings(settings));
  return [
    [
      card({ title: "Quotas", text: "The server's operator sets the limits." }, meters),
      card(
        { title: "Settings", aside },
        facts([
          ["Ended jobs are kept", settings.retention_days ? `${settings.retention_days} days` : "For ever"],
          ["Their files are also copied to", settings.artifacts_url ?? "Nowhere"],
        ]),
      ),
    ],
  ];
}

async function membersTab() {
  const add = () =>
    formDialog({
      title: "Add a member",
      submit: "Add",
      fields: [
        { name: "name", label: "Name", required: true, help: "For single sign-on, their e-mail address." },
        { ...ROLE, value: "member" },
      ],
      command: ({ name = "NAME", role }) => command(["admin", "members", "add", name], { role }),
      work: (values) => post(["members"], values),
      then: reloadPage,
    });
  const change = (member) =>
    formDialog({
      title: `The role of ${member.name}`,
      submit: "Save",
      fields: [{ ...ROLE, value: member.role }],
      command: ({ role }) => command(["admin", "members", "set-role", member.name, role]),
      work: (values) => send("PATCH", ["members", member.id], values),
      then: () => (member.name === session.me.member ? location.reload() : reloadPage()),
    });
  const changer = (one) =>
    button("quiet", "Change role", () => change(one), { "aria-label": `Change role of ${one.name}` });
  const members = await listOf("members", [
    ["Member", ({ name }) => h("strong", name), "wraps"],
    ["Role", ({ role }) => sentence(role)],
    CREATED,
    can("admin") && ["Change role", changer, "untitled"],
    can("admin") && removal("members", ["admin", "members", "remove"], "Remove", "Their keys go too."),
  ]);
  return [members, can("admin") && adder("Add a member", add)];
}

async function keysTab() {
  const stateOf = ({ revoked_at: revoked, expires_at: expires }) => {
    if (revoked) return h("span.badge.idle", "revoked");
    if (expires && new Date(expires) < new Date()) return h("span.badge.idle", "expired");
    return [h("span.badge.good", "active"), expires && h("small", `until ${dateOf(expires)}`)];
  };
  const keys = await listOf("keys", [
    ["Key", ({ name, hint }) => [h("code", `${hint}…`), h("small", name)], "wraps"],
    ["Member", ({ member, role }) => [member, role && h("small", `as a ${role}`)]],
    ["State", stateOf],
    CREATED,
    can("member") &&
      removal(
        "keys",
        ["admin", "keys", "revoke"],
        "Revoke",
        "It stops working at once.",
        (key) => `${key.hint}…`,
      ),
  ]);
  return [keys, can("member") && adder("Create a key", () => keyDialog({ then: () => keys.refresh() }))];
}

async function credentialsTab() {
  const credentials = await listOf(
    "credentials",
    [
      ["Credential", ({ name }) => h("strong", name), "wraps"],
      ["Kind", ({ kind }) => kind],
      ["For", ({ settings }) => Object.values(settings).join(", "), "wraps.optional"],
      CREATED,
      can("admin") &&
        removal("credentials", ["credentials", "delete"], "Delete", "Jobs that need it will fail."),
    ],
    "They open private buckets, gated models and trackers. A secret can be stored, but never read back.",
  );
  return [credentials, can("admin") && adder("Add a credential", askForCredential)];
}

async function webhooksTab() {
  const webhooks = await listOf(
    "webhooks",
    [
      ["Address", ({ url }) => url, "wraps"],
      ["Last error", (one) => one.last_error, "wraps.optional"],
      CREATED,
      removal(
        "webhooks",
        ["admin", "webhooks", "delete"],
        "Delete",
        "It is not called again.",
        ({ url }) => url,
      ),
    ],
    "An address of yours can be called whenever a job ends.",
  );
  const add = () =>
    formDialog({
      title: "Add a webhook",
      submit: "Add",
      fields: [{ name: "url", label: "Address", type: "url", required: true }],
      command: ({ url = "URL" }) => command(["admin", "webhooks", "add", url]),
      work: (values) => post(["webhooks"], values),
      then: ({ secret }) => {
        showSecret("The secret that signs its calls", secret);
        return webhooks.refresh();
      },
    });
  return [webhooks, adder("Add a webhook", add)];
}

async function auditTab() {
  const entries = await pagedList({
    path: ["audit"],
    label: "Audit log",
    seconds: 10,
    columns: [
      ["When", ({ time }) => dateOf(time)],
      ["Who", ({ actor }) => actor, "wraps"],
      ["What", ({ action }) => h("code", action)],
      ["To what", ({ target }) => h("code", target), "optional"],
    ],
    nothing: () => empty("admin", "No entry matches", "Give the whole name of a member or an action."),
  });
  const filter = (name, label) =>
    h("input", {
      type: "search",
      placeholder: label,
      "aria-label": label,
      maxlength: 200,
      oninput: ({ target }) => entries.filter({ [name]: target.value }).catch(toastError),
    });
  return [
    [h("search.row.filters", filter("actor", "Who"), filter("action", "What, such as job.create")), entries],
  ];
}

// Each gives its view, and may give a button for the heading.
const TABS = {
  usage: ["Usage", usageTab, "viewer"],
  members: ["Members", membersTab, "viewer"],
  keys: ["Keys", keysTab, "viewer"],
  credentials: ["Credentials", credentialsTab, "member"],
  webhooks: ["Webhooks", webhooksTab, "admin"],
  audit: ["Audit log", auditTab, "admin"],
};

export async function adminPage({ id = "usage" }) {
  const open = Object.entries(TABS).filter(([, [, , role]]) => can(role));
  if (!open.some(([name]) => name === id)) throw new Error(`A ${session.me.role} has no such page.`);
  const [view, add] = await TABS[id][1]();
  const titles = Object.fromEntries(open.map(([name, [title]]) => [name, title]));
  return [heading({ title: "Organisation", text: session.me.org }, add), tabs(["admin"], titles, id), view];
}
