// Settles who the user is, by asking for a key if the browser has none that works.
import { call, get, SERVER } from "../app/api.js";
import { command } from "../app/command.js";
import { field, form } from "../app/forms.js";
import { brand } from "../app/frame.js";
import { forgetLogin, keepLogin, session } from "../app/session.js";
import { h } from "../views/dom.js";
import { notice } from "../views/parts.js";

function askForKey(complaint, done) {
  const org = field({ name: "org", label: "Organisation", help: "A sign-in token does not say which." });
  const oninput = ({ target }) => (org.hidden = target.value.split(".").length !== 3);
  org.hidden = true;

  async function work({ key, org: name, stay }) {
    if (!/^[!-~]+$/.test(key.trim())) throw new Error("A key has no spaces or accents. Copy it again.");
    session.login = { key: key.trim(), org: name };
    session.me = await (await call("GET", ["me"])).json();
    keepLogin(stay);
    page.remove();
    done();
  }

  const asking = form(
    {
      submit: "Sign in",
      kind: "large",
      work,
      command: (values) => command(["login", SERVER], { org: values.org }),
    },
    ({ problem, commandLine, submit }) => [
      field({
        name: "key",
        label: "API key",
        type: "password",
        required: true,
        autocomplete: "current-password",
        help: "The server prints the first one when it starts. An admin can make more.",
        oninput,
      }),
      org,
      h("label.row", h("input", { type: "checkbox", name: "stay" }), "Stay signed in on this device"),
      problem,
      submit,
      commandLine,
    ],
  );
  const page = h(
    "main.sign-in",
    h("div.card", brand(), h("h1", "Sign in"), complaint && notice("warning", null, complaint), asking),
  );
  document.body.prepend(page);
  document.title = "Sign in · tunery";
  asking.elements.key.focus();
}

export async function signIn() {
  let complaint;
  if (session.login) {
    try {
      session.me = await get(["me"]);
      return;
    } catch (error) {
      complaint = error.message;
      forgetLogin();
    }
  }
  await new Promise((done) => askForKey(complaint, done));
}
