// The public API. A path is a list of parts below /api/v1, or a string for any other route.
import { session } from "./session.js";

const OUTAGES = [502, 503, 504];
const LONGEST_WAIT_SECONDS = 4;

export const SERVER = new URL(".", location).href.slice(0, -1);
export const connection = new EventTarget();
let page = new AbortController();
let refuseKey = () => {};

export class Refusal extends Error {
  constructor(status, text) {
    let body = {};
    try {
      body = JSON.parse(text);
    } catch {
      // A proxy may answer in its own way.
    }
    const usual = status ? `The server answered ${status}.` : "The server cannot be reached. Try again.";
    super(body.detail ?? body.error?.message ?? body.error ?? usual);
    this.status = status;
  }
}

/** Ends all that the page is reading or waiting for. */
export function leavePage() {
  page.abort();
  page = new AbortController();
  connection.dispatchEvent(new Event("back"));
}

export const pageSignal = () => page.signal;
export const onRefusedKey = (handler) => (refuseKey = handler);

export function pause(seconds, signal = page.signal) {
  return new Promise((resolve) => setTimeout(resolve, 1000 * seconds)).then(() => signal.throwIfAborted());
}

export function queryText(query = {}) {
  const given = Object.entries(query).filter(([, value]) => ![undefined, null, ""].includes(value));
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

// Relative, so that a proxy can put the server below any path.
const addressOf = (path, query) =>
  (Array.isArray(path) ? `api/v1/${path.map(encodeURIComponent).join("/")}` : path) + queryText(query);

function credentials() {
  const { key, org } = session.login;
  return { Authorization: `Bearer ${key}`, ...(org && { "Tunery-Organisation": org }) };
}

function refusal(status, text) {
  if (status === 401) refuseKey();
  return new Refusal(status, text);
}

/** One try. Gives the response. */
export async function call(method, path, { query, body, headers, signal } = {}) {
  const json = body !== undefined && { "Content-Type": "application/json" };
  const options = {
    method,
    signal,
    credentials: "same-origin",
    cache: "no-store",
    body: JSON.stringify(body),
  };
  const response = await fetch(addressOf(path, query), {
    ...options,
    headers: { ...credentials(), ...json, ...headers },
  }).catch((error) => Promise.reject(signal?.aborted ? error : new Refusal(0, "")));
  if (!response.ok) throw refusal(response.status, await response.text());
  return response;
}

/** Waits out an outage, which is how every live view gets over a restart. */
export async function getText(path, query) {
  const { signal } = page;
  for (let seconds = 0.5; ; seconds = Math.min(2 * seconds, LONGEST_WAIT_SECONDS)) {
    try {
      const text = await (await call("GET", path, { query, signal })).text();
      connection.dispatchEvent(new Event("back"));
      return text;
    } catch (error) {
      const isOutage = !error.status || OUTAGES.includes(error.status);
      if (signal.aborted || !(isOutage || error.status === 429)) throw error;
      if (isOutage) connection.dispatchEvent(new Event("lost"));
      await pause(seconds, signal);
    }
  }
}

// Python writes a score that has overflowed as a bare word, which is not JSON.
const parsed = (text) =>
  JSON.parse(text.replaceAll(/("[^"\\]*(?:\\.[^"\\]*)*")|-?Infinity|NaN/g, (_, string) => string ?? "null"));

export const get = async (path, query) => parsed(await getText(path, query));
export const list = async (path, query) => (await get(path, { limit: 200, ...query })).data;

export async function send(method, path, body, options) {
  const text = await (await call(method, path, { body, ...options })).text();
  return text ? parsed(text) : null;
}

export const post = (path, body, options) => send("POST", path, body, options);

/** `files` are pairs of a path and a file. fetch cannot tell how far an upload has come. */
export function upload(path, files, fields, onProgress = () => {}) {
  const [form, request] = [new FormData(), new XMLHttpRequest()];
  Object.entries(fields).forEach(([name, value]) => value && form.append(name, value));
  files.forEach(([name, file]) => form.append("file", file, name));
  request.open("POST", addressOf(path));
  Object.entries(credentials()).forEach((pair) => request.setRequestHeader(...pair));
  request.upload.addEventListener("progress", (event) => onProgress(event.loaded / event.total));
  request.send(form);
  return new Promise((resolve, reject) => {
    request.addEventListener("loadend", () => {
      const { status, responseText: text } = request;
      return status >= 200 && status < 300 ? resolve(parsed(text)) : reject(refusal(status, text));
    });
  });
}

/** Always as a download, so that a tenant's file is never opened as a page of this site. */
export async function download(path, name) {
  const content = await (await call("GET", path)).blob();
  const href = URL.createObjectURL(content.slice(0, content.size, "application/octet-stream"));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
