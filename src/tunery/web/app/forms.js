// Fields, forms and dialogs.
import { fill, h } from "../views/dom.js";
import { isFromLeaving } from "./toasts.js";
import { codeBlock, whileBusy } from "./widgets.js";

let fieldsMade = 0;

/** An option is a value, or a pair of a value and its text. */
export function select(options, attributes = {}) {
  const option = (one) => (Array.isArray(one) ? new Option(one[1], one[0]) : new Option(one, one));
  return h("select", attributes, options.map(option));
}

/** With `options` it is a choice, and with `suggestions` a text that may be one of those. */
export function field({ label, help, options, suggestions, rows, ...attributes }) {
  const id = `field-${++fieldsMade}`;
  const own = {
    id,
    "aria-describedby": help && `${id}-help`,
    list: suggestions && `${id}-list`,
    ...attributes,
  };
  const control = options
    ? select(options, own)
    : h(rows ? "textarea" : "input", { rows, autocomplete: "off", ...own });
  return h(
    "div.field",
    h("label", { for: id }, label),
    control,
    suggestions &&
      h(
        "datalist",
        { id: own.list },
        suggestions.map((one) => new Option(one, one)),
      ),
    help && h("small", { id: `${id}-help` }, help),
  );
}

/** Of the named fields that are filled in. */
function valuesIn(form) {
  const valueOf = ({ type, value, files, checked }) =>
    ({ number: Number(value), file: files?.[0], checkbox: checked })[type] ?? value;
  const filled = [...form.elements].filter(({ name, value }) => name && value !== "");
  return Object.fromEntries(filled.map((control) => [control.name, valueOf(control)]));
}

/**
 * `content` is laid out by `arrange({ problem, commandLine, submit })`. `command(values)` gives the form's
 * command line, and what `work(values)` throws is shown in the form.
 */
export function form({ submit: label, kind = "", command, work }, arrange) {
  const problem = h("p.problem", { role: "alert" });
  const submit = h(`button.primary.${kind}`, label);
  const commandLine = command && codeBlock("The same on the command line");
  const refresh = () => commandLine?.show([command(valuesIn(element))].flat().join("\n"));
  const onsubmit = (event) => {
    event.preventDefault();
    fill(problem);
    whileBusy(submit, () => work(valuesIn(element))).catch((error) => {
      if (!isFromLeaving(error)) fill(problem, error.message).scrollIntoView({ block: "nearest" });
    });
  };
  // A field that the browser refuses must be in view.
  const reveal = ({ target }) =>
    target.closest("details:not([open])")?.toggleAttribute("open") && reveal({ target });
  const element = h("form.stack", { onsubmit, oninput: refresh }, arrange({ problem, commandLine, submit }));
  element.addEventListener("invalid", reveal, true);
  refresh();
  return Object.assign(element, { refresh });
}

export function dialog(title, ...children) {
  const element = h(
    "dialog",
    { "aria-label": title, onclose: () => element.remove() },
    h("div.stack", h("h2", title), children),
  );
  document.body.append(element);
  element.showModal();
  return element;
}

/** `fields` are as for `field`, or elements. It closes when its work is done, and then calls `then`. */
export function formDialog({ title, text, fields = [], work, then, ...rest }) {
  const finish = async (values) => {
    const outcome = await work(values);
    opened.close();
    await then?.(outcome);
  };
  const cancel = h(
    "button",
    { type: "button", autofocus: !fields.length, onclick: () => opened.close() },
    "Back",
  );
  const opened = dialog(
    title,
    text && h("p.muted", text),
    form({ ...rest, work: finish }, ({ problem, commandLine, submit }) => [
      fields.filter(Boolean).map((one) => (one instanceof Node ? one : field(one))),
      commandLine,
      problem,
      h("div.row.end", cancel, submit),
    ]),
  );
}

export const NAME_FIELD = {
  name: "name",
  label: "Name",
  required: true,
  pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]{0,99}",
  title: "Letters, digits, dots, hyphens and underscores",
};
