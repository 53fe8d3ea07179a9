// Takes files, a folder or an address, and makes a dataset of it.
import { fill, h } from "../views/dom.js";
import { percent } from "../views/format.js";
import { notice } from "../views/parts.js";
import { list, post, upload } from "./api.js";
import { command } from "./command.js";
import { formDialog, NAME_FIELD } from "./forms.js";
import { icon } from "./icons.js";
import { button, waiting, whileBusy } from "./widgets.js";

async function filesBelow(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((...ends) => entry.file(...ends))]];
  const [reader, found] = [entry.createReader(), []];
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length;) {
    for (const inner of some) found.push(await filesBelow(inner));
  }
  return found.flat();
}

async function droppedFiles({ items }) {
  // Both must be taken at once, as the browser empties the list after the event.
  const dropped = [...items].map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const read = dropped.map(([entry, file]) => (entry ? filesBelow(entry) : file ? [[file.name, file]] : []));
  return (await Promise.all(read)).flat();
}

async function askForAddress(then) {
  const credentials = (await list(["credentials"])).map(({ name }) => name);
  formDialog({
    title: "Copy data from an address",
    submit: "Copy it",
    fields: [
      { name: "url", label: "Address", required: true, help: "s3://, gs://, az:// or https://" },
      { name: "credential", label: "Credential", options: [["", "None: it is public"], ...credentials] },
      { ...NAME_FIELD, required: false, placeholder: "from the file's name" },
    ],
    command: ({ url = "ADDRESS", ...flags }) => command(["datasets", "upload", url], flags),
    work: (values) => post(["datasets"], values),
    then,
  });
}

/** Calls `then` with the new dataset. */
export function dropZone(then) {
  const news = h("div", { role: "status" });
  const take = (pending) =>
    whileBusy(choose, async () => {
      const tell = (share) =>
        fill(news, waiting(share < 1 ? `Uploading, ${percent(share)}` : "Checking it…"));
      try {
        const files = (await pending).filter(([path]) => !/(^|\/)\./.test(path));
        if (!files.length) throw new Error("There was no file in that. Choose another.");
        tell(0);
        const dataset = await upload(["datasets"], files, {}, tell);
        fill(news);
        if (zone.isConnected) then(dataset);
      } catch (error) {
        fill(news, notice("bad", "That could not be used", h("p", error.message)));
      }
    });
  const onchange = ({ target }) => {
    take([...target.files].map((file) => [file.webkitRelativePath || file.name, file]));
    target.value = "";
  };
  const [files, folder] = [{ multiple: true }, { webkitdirectory: true }].map((options) =>
    h("input", { type: "file", hidden: true, onchange, ...options }),
  );
  const choose = h("button.primary", { onclick: () => files.click() }, "Choose a file");
  const hover = (event) => {
    event.preventDefault();
    zone.classList.toggle("over", event.type === "dragover");
    if (event.type === "drop") take(droppedFiles(event.dataTransfer));
  };
  const zone = h(
    "div.drop",
    { ondragover: hover, ondragleave: hover, ondrop: hover },
    icon("upload"),
    h("h2", "Drop your examples here"),
    h(
      "p.muted",
      "A spreadsheet, a CSV or JSON file, or a folder or zip of images or recordings. ",
      "tunery works out the task, checks the data and suggests a model.",
    ),
    h(
      "div.row",
      choose,
      button("", "Choose a folder", () => folder.click()),
      button("", "From an address", () => askForAddress(then)),
    ),
    news,
    h("small.muted", "On the command line: ", h("code", "tunery datasets upload FILE")),
    files,
    folder,
  );
  return zone;
}
