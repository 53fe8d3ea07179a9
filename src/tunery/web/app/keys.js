// Makes a key, and shows a secret the one time that it can be seen.
import { h } from "../views/dom.js";
import { list, post } from "./api.js";
import { command } from "./command.js";
import { dialog, formDialog } from "./forms.js";
import { can, rolesUpTo, session } from "./session.js";
import { codeBlock } from "./widgets.js";

export function showSecret(title, secret) {
  const opened = dialog(
    title,
    h("p.muted", "Copy it now. It cannot be shown again."),
    codeBlock("Secret", secret),
    h("div.row.end", h("button.primary", { onclick: () => opened.close() }, "Done")),
  );
}

export async function keyDialog({ name, role = "", then }) {
  const members = can("admin") && (await list(["members"], { limit: 1000 })).map((member) => member.name);
  formDialog({
    title: "Create a key",
    submit: "Create",
    fields: [
      { name: "name", label: "What it is for", value: name, maxlength: 200 },
      members && { name: "member", label: "Member", options: members, value: session.me.member },
      {
        name: "role",
        label: "Role",
        options: [["", "The member's own"], ...rolesUpTo(session.me.role)],
        value: role,
      },
      {
        name: "expires_in_days",
        label: "Days until it expires",
        type: "number",
        min: 1,
        placeholder: "never",
      },
    ],
    command: ({ expires_in_days: days, ...flags }) =>
      command(["admin", "keys", "create"], { ...flags, "expires-in-days": days }),
    work: (values) => post(["keys"], values),
    then: (key) => {
      showSecret("Your new key", key.api_key);
      return then?.();
    },
  });
}
