// Puts a model to work: for a while, to try it; or under a name, for good.
import { list, post } from "./api.js";
import { command } from "./command.js";
import { formDialog, NAME_FIELD } from "./forms.js";
import { icon } from "./icons.js";
import { until } from "./live.js";
import { playground } from "./playground.js";
import { button, go } from "./widgets.js";

export const answers = ({ status }) => status === "ready" || status === "updating";
const deploymentNamed = async (name) => (await list(["deployments"], { name }))[0];

/** `model` is the id of a model or a job. It is loaded at the first question, and goes when it is idle. */
export function trialPlayground(model, task, examples) {
  const name = `try-${model.slice(-12)}`;
  async function ready(tell) {
    const earlier = await deploymentNamed(name);
    if (!earlier || earlier.status === "failed")
      await post(["deployments"], { name, model, temporary: true });
    return until(async () => {
      const found = await deploymentNamed(name);
      if (!found) throw new Error("The model had to make room for other work. Ask again.");
      if (found.status === "failed") throw new Error(found.error);
      if (found.status === "stopped")
        throw new Error(`${name} is stopped. Start or delete it, under Deployments.`);
      if (!answers(found))
        tell(found.waiting_for ?? "Loading the model. Only the first answer waits for this.");
      return answers(found) && name;
    });
  }
  return playground({ task, ready, examples, text: "Ask it anything, before you deploy it." });
}

export const nameFrom = (text) =>
  text
    .replaceAll(/[^\w.-]+/g, "-")
    .replaceAll(/^[_.-]+|-+$/g, "")
    .slice(0, 100);

/** Of a `job`, whose model is first registered under the same name; of a `model`; or of one of `models`. */
export function deployButton({ job, model, models, name = "" }) {
  async function work({ name: chosen, model: typed, replicas }) {
    if ((await deploymentNamed(chosen))?.temporary === false) {
      throw new Error(
        `There is already a deployment ${chosen}. Choose another name, or update it on its page.`,
      );
    }
    const served = job ? (await post(["models"], { name: chosen, job })).id : (model ?? typed);
    return post(["deployments"], { name: chosen, model: served, replicas });
  }
  const ask = async () =>
    formDialog({
      title: "Deploy a model",
      text: "It then answers at an address of its own, to the keys of your organisation.",
      submit: "Deploy",
      fields: [
        { ...NAME_FIELD, value: name, help: "What your programs call it." },
        models && { name: "model", label: "Model", required: true, suggestions: await models() },
        {
          name: "replicas",
          label: "Replicas",
          type: "number",
          min: 1,
          placeholder: 1,
          help: "Copies of the model that share the requests.",
        },
      ],
      command: ({ name: chosen = "NAME", model: typed, replicas }) => [
        ...(job ? [command(["models", "register", job, chosen])] : []),
        command(["deployments", "create", chosen, model ?? typed], { replicas }),
      ],
      work,
      then: (deployment) => go(["deployments", deployment.id]),
    });
  return button("primary", [icon("deployments"), "Deploy"], ask);
}
