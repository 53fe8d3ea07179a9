// The form for a credential. Its kinds and their fields come from the API's own description.
import { get, post } from "../app/api.js";
import { command } from "../app/command.js";
import { field, formDialog, NAME_FIELD } from "../app/forms.js";
import { reloadPage } from "../app/widgets.js";
import { fill, h } from "../views/dom.js";
import { sentence } from "../views/format.js";

const isSecret = (property) => (property.anyOf ?? [property]).some((form) => form.writeOnly);

/** From lines of KEY=VALUE. */
function payloadOf(text = "") {
  const pairs = text
    .split("\n")
    .filter((line) => line.trim())
    .map((line) => line.split(/=(.*)/, 2));
  return Object.fromEntries(pairs.map(([key, value]) => [key.trim(), value ?? null]));
}

export async function askForCredential() {
  const { paths, components } = await get("openapi.json");
  const { mapping } =
    paths["/api/v1/credentials"].post.requestBody.content["application/json"].schema.discriminator;
  const schemaOf = (kind) => components.schemas[mapping[kind].split("/").pop()];
  const own = h("div.stack");

  function showKind(kind) {
    const { properties, required } = schemaOf(kind);
    const fields = Object.entries(properties).filter(([name]) => !["name", "kind"].includes(name));
    fill(
      own,
      fields.map(([name, property]) =>
        field({
          name,
          label: sentence(name),
          help: property.description,
          required: required.includes(name),
          placeholder: property.default,
          ...(property.type === "object"
            ? { rows: 3, help: "KEY=VALUE, one on each line." }
            : isSecret(property) && { type: "password", autocomplete: "new-password" }),
        }),
      ),
    );
  }

  // A secret never goes into the command, which names a variable for it.
  function commandFor({ name = "NAME", kind, payload, ...values }) {
    const hidden = (key) => `${key}=env:${key.toUpperCase().replaceAll(/\W/g, "_")}`;
    const { properties } = schemaOf(kind);
    if (properties.payload) {
      const keys = Object.entries(payloadOf(payload))
        .filter(([, value]) => value !== null)
        .map(([key]) => key);
      return command(["credentials", "set", name], { payload: keys.map(hidden) });
    }
    const set = Object.entries(values).map(([key, value]) =>
      isSecret(properties[key]) ? hidden(key) : `${key}=${value}`,
    );
    return command(["credentials", "add", name], { kind, set });
  }

  showKind("s3");
  formDialog({
    title: "Add a credential",
    text: "One of the same name is replaced.",
    submit: "Store it",
    fields: [
      NAME_FIELD,
      {
        name: "kind",
        label: "Kind",
        options: Object.keys(mapping),
        value: "s3",
        oninput: ({ target }) => showKind(target.value),
      },
      own,
    ],
    command: commandFor,
    work: ({ payload, ...values }) =>
      post(["credentials"], { ...values, payload: payload && payloadOf(payload) }),
    then: reloadPage,
  });
}
