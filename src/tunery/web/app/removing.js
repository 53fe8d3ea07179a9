// A button that asks before it deletes something.
import { send } from "./api.js";
import { command } from "./command.js";
import { formDialog } from "./forms.js";
import { toast } from "./toasts.js";
import { button, go } from "./widgets.js";

/** `words` are those of the command. Afterwards it calls `then`, or goes to the list that `path` is in. */
export function removeButton({ path, words, name, text, verb = "Delete", kind = "", then }) {
  const ask = () =>
    formDialog({
      title: `${verb} ${name}?`,
      text,
      submit: verb,
      kind: "danger",
      command: () => command(words),
      work: () => send("DELETE", path),
      then: () => {
        toast(`${name} is gone.`);
        return then ? then() : go([path[0]]);
      },
    });
  return button(`danger.${kind}`, verb, ask, { "aria-label": `${verb} ${name}` });
}
