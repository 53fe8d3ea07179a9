// Code that calls a deployment, ready to paste.
import { h } from "../views/dom.js";
import { card } from "../views/parts.js";
import { SERVER } from "./api.js";
import { taskOrText } from "./catalogue.js";
import { quoted } from "./command.js";
import { keyDialog } from "./keys.js";
import { can } from "./session.js";
import { button, codeBlock } from "./widgets.js";

const AUTHORISED = '-H "Authorization: Bearer $TUNERY_API_KEY" -H "Content-Type: application/json"';

function chatSnippets(server, name) {
  const messages = '[{"role": "user", "content": "Hello"}]';
  return {
    curl:
      `curl ${quoted(`${server}/v1/chat/completions`)} \\\n  ${AUTHORISED} \\\n` +
      `  -d ${quoted(`{"model": ${JSON.stringify(name)}, "messages": ${messages}}`)}`,
    Python: [
      "import os\nfrom openai import OpenAI\n",
      `client = OpenAI(base_url="${server}/v1", api_key=os.environ["TUNERY_API_KEY"])`,
      `reply = client.chat.completions.create(model=${JSON.stringify(name)}, messages=${messages})`,
      "print(reply.choices[0].message.content)",
    ].join("\n"),
  };
}

function predictSnippets(server, name, { inputs, media: file, example }) {
  const url = `${server}/models/${encodeURIComponent(name)}/predict`;
  const body = (content) => {
    const fields = inputs.map(
      (one) => `"${one}": ${one === file ? content : JSON.stringify(example[one] ?? "Your text")}`,
    );
    return `{"inputs": [{${fields.join(", ")}}]}`;
  };
  const curl = `curl ${quoted(url)} \\\n  ${AUTHORISED} \\\n  -d`;
  const prefix = `data:application/octet-stream;base64,`;
  return {
    // A file can be too long for an argument.
    curl: file
      ? `${curl} @- <<END\n${body(`"${prefix}$(base64 < your-file | tr -d '\\n')"`)}\nEND`
      : `${curl} ${quoted(body())}`,
    Python: [
      `import ${file ? "base64, " : ""}json, os, urllib.request\n`,
      ...(file ? [`content = "${prefix}" + base64.b64encode(open("your-file", "rb").read()).decode()`] : []),
      `request = urllib.request.Request(\n    "${url}",`,
      `    json.dumps(${body("content")}).encode(),`,
      `    {"Authorization": "Bearer " + os.environ["TUNERY_API_KEY"]},\n)`,
      'print(json.load(urllib.request.urlopen(request))["predictions"])',
    ].join("\n"),
  };
}

export function snippetsCard({ name, task }) {
  const facts = taskOrText(task);
  const snippets = (facts.chats ? chatSnippets : predictSnippets)(SERVER, name, facts);
  const newKey = () => keyDialog({ name, role: "viewer" });
  return card(
    {
      title: "Use it in your own code",
      text: ["Put a key in the variable ", h("code", "TUNERY_API_KEY"), ". A viewer's key is enough."],
      aside: can("member") && button("", "Create a key", newKey),
    },
    Object.entries(snippets).map((pair) => codeBlock(...pair)),
  );
}
