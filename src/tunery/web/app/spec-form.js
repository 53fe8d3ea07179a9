// An action's settings, made from its JSON Schema. Whatever is left empty is the server's to choose.
import { h } from "../views/dom.js";
import { plain, sentence } from "../views/format.js";
import { get, list } from "./api.js";
import { catalogue, taskNamed } from "./catalogue.js";
import { field } from "./forms.js";

const isNumber = ({ type }) => type === "number" || type === "integer";
const choicesOf = (form) =>
  form.enum ?? (form.type === "boolean" ? [true, false] : "const" in form && [form.const]);

/** What was typed, as the first of the setting's forms that it can be. */
function valueOf(text, forms) {
  const takes = (type) => forms.some((form) => form.type === type);
  if (forms.every(choicesOf)) return JSON.parse(text);
  if (forms.some(isNumber) && text.trim() && Number.isFinite(Number(text))) return Number(text);
  if (/^\s*[[{]/.test(text) && (takes("array") || takes("object"))) {
    try {
      return JSON.parse(text);
    } catch {
      return text; // The server says what is wrong with it.
    }
  }
  const listed = forms.find((form) => form.type === "array");
  if (!listed || forms.some((form) => form.const === text)) return text;
  return text.split(",").map((word) => (isNumber(listed.items ?? {}) ? Number(word) : word.trim()));
}

function controlFor(forms, usual) {
  const isUnset = usual === null || (typeof usual === "object" && !Object.keys(usual).length);
  const placeholder = isUnset ? "automatic" : Array.isArray(usual) ? usual.join(", ") : plain(usual);
  if (forms.every(choicesOf)) {
    const options = forms.flatMap(choicesOf).map((one) => [JSON.stringify(one), String(one)]);
    return { options: [["", isUnset ? placeholder : `${placeholder} (default)`], ...options] };
  }
  if (forms.every(isNumber)) {
    const [{ minimum: min, maximum: max, type }] = forms;
    return {
      placeholder,
      type: "number",
      min,
      max,
      step: type === "integer" && forms.length === 1 ? 1 : "any",
    };
  }
  const example = { object: '{"name": "value"}', array: "one, another" }[forms[0].type];
  return { placeholder: (isUnset && example) || placeholder };
}

export async function modelNames(task) {
  const own = (await list(["models"])).map(({ name, version }) => `${name}:${version}`);
  const presets = catalogue.presets.filter(
    ({ tasks }) => !task || !tasks || tasks.includes(taskNamed(task)?.kind),
  );
  return [...own, ...presets.map(({ name }) => name)];
}

/** Gives an element with `settings()`, by dotted key. The keys in `leftOut` get no field. */
export async function specForm(action, { task, given = {}, leftOut = [] }) {
  const [{ defaults, schema }, models] = await Promise.all([
    get(["specs", action], { task }),
    modelNames(task),
  ]);
  const resolved = (one) => (one.$ref ? { ...schema.$defs[one.$ref.split("/").pop()], ...one } : one);
  const readers = new Map();

  function setting(key, property, usual) {
    const forms = (property.anyOf ?? [property]).map(resolved).filter(({ type }) => type !== "null");
    const spelt = (value) =>
      forms.every(choicesOf) || typeof value !== "string" ? JSON.stringify(value) : value;
    const element = field({
      label: sentence(key.split(".").pop()),
      help: property.description,
      "data-key": key,
      value: key in given ? spelt(given[key]) : "",
      suggestions: ["model", "teacher", "baseline"].includes(key) ? models : undefined,
      ...controlFor(forms, usual),
    });
    const control = element.querySelector("[data-key]");
    readers.set(key, () => (control.value === "" ? undefined : valueOf(control.value, forms)));
    return element;
  }

  function section({ properties }, usual, above) {
    const [fields, groups] = [[], []];
    // The defaults lack the sections of other tasks.
    for (const name of Object.keys(usual).filter((one) => !leftOut.includes(above + one))) {
      const [key, property] = [above + name, resolved(properties[name])];
      if (!property.properties) fields.push(setting(key, property, usual[name]));
      else
        groups.push(
          h(
            "details.group",
            { open: Object.keys(given).some((one) => one.startsWith(`${key}.`)) },
            h("summary", sentence(name), h("span", property.description)),
            section(property, usual[name], `${key}.`),
          ),
        );
    }
    // The action's own section matters most.
    groups.sort((one, other) => isOwn(other) - isOwn(one));
    return [h("div.fields", fields), h("div", groups)];
  }

  const isOwn = (group) =>
    group.firstChild.firstChild.data === sentence(action === "retrain" ? "train" : action);

  function find({ target }) {
    const words = target.value.toLowerCase();
    for (const control of body.querySelectorAll("[data-key]")) {
      const text = `${control.dataset.key} ${control.parentNode.textContent}`.toLowerCase();
      control.parentNode.hidden = !text.includes(words);
    }
    for (const group of body.querySelectorAll("details")) {
      group.hidden = !group.querySelector(".field:not([hidden])");
      group.open = words !== "";
    }
  }

  const body = h("div.stack", section(schema, defaults, ""));
  const search = h("input", {
    type: "search",
    placeholder: "Find a setting",
    "aria-label": "Find a setting",
    oninput: find,
    onkeydown: (event) => event.key === "Enter" && event.preventDefault(),
  });
  const settings = () =>
    Object.fromEntries(
      [...readers].map(([key, read]) => [key, read()]).filter(([, value]) => value !== undefined),
    );
  return Object.assign(h("div.stack", search, body), { settings, schema });
}
