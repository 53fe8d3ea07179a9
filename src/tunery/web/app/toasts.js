// Short news in a corner, which a screen reader says too.
import { h } from "../views/dom.js";
import { notice } from "../views/parts.js";
import { connection } from "./api.js";

const outage = notice(
  "warning",
  "The server is not answering",
  "This page goes on by itself when it is back.",
);
const toasts = document.body.appendChild(h("div.toasts", { role: "status" }));

connection.addEventListener("lost", () => outage.isConnected || toasts.append(outage));
connection.addEventListener("back", () => outage.remove());

export function toast(text, tone = "good") {
  const shown = toasts.appendChild(notice(tone, null, text));
  setTimeout(() => shown.remove(), tone === "bad" ? 12_000 : 4000);
}

/** Leaving a page ends its requests with an error that is none. */
export const isFromLeaving = (error) => error.name === "AbortError";

export function toastError(error) {
  if (!isFromLeaving(error)) toast(error.message, "bad");
}
