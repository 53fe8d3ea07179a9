// Numbers, times and names as people read them.

export const whole = (number) => Math.round(number).toLocaleString("en");
export const counted = (number, one, many = `${one}s`) => `${whole(number)} ${number === 1 ? one : many}`;
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;

export function figure(number, digits = 3) {
  if (!Number.isFinite(number)) return "–";
  return Math.abs(number) >= 10 ** digits ? whole(number) : String(Number(number.toPrecision(digits)));
}

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 4);
  const amount = bytes / 1000 ** power;
  return `${amount.toFixed(power && amount < 10 ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 90) return `${Math.max(Math.round(seconds), 1)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86400)} days`;
}

export function sentence(name) {
  const words = name.replace(/^automl/, "AutoML").replaceAll(/[-_.]/g, " ");
  return words.charAt(0).toUpperCase() + words.slice(1);
}

/** Any JSON value, as text. */
export function plain(value) {
  if (value === null || value === undefined) return "–";
  if (typeof value === "number" && !Number.isInteger(value)) return figure(value);
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** Nested settings by their dotted keys. */
export function dotted(settings, above = "") {
  const pairs = Object.entries(settings).flatMap(([key, value]) =>
    value?.constructor === Object ? Object.entries(dotted(value, `${above}${key}.`)) : [[above + key, value]],
  );
  return Object.fromEntries(pairs);
}
