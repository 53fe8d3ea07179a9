// The command line that does what a form does.

export const quoted = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${String(word).replaceAll("'", "'\\''")}'`;

/** `flags` with no value are left out, and a list repeats its flag. */
export function command(words, flags = {}) {
  const options = Object.entries(flags).flatMap(([name, value]) =>
    [value].flat().flatMap((one) => ([undefined, null, ""].includes(one) ? [] : [`--${name}`, one])),
  );
  return ["tunery", ...words.filter((word) => word || word === 0), ...options].map(quoted).join(" ");
}

function valueText(value) {
  // --set reads JSON, so a text such as 10 or true needs its quotes.
  const isWord = typeof value === "string" && /^[a-z]/i.test(value);
  return isWord && !/^(true|false|null|NaN|Infinity)\s*$/.test(value) ? value : JSON.stringify(value);
}

export const assignments = (settings) =>
  Object.entries(settings).map(([key, one]) => `${key}=${valueText(one)}`);

export function jobCommand({
  action,
  dataset,
  eval_dataset: held,
  spec = {},
  timeout_seconds: timeout,
  ...rest
}) {
  return command(["jobs", "submit", action, dataset], {
    eval: held,
    ...rest,
    timeout,
    set: assignments(spec),
  });
}
