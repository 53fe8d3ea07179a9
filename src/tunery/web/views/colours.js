// A label keeps its colour wherever it appears, until the page is loaded again.

export const PALETTE = [
  "#6366f1",
  "#f59e0b",
  "#10b981",
  "#ec4899",
  "#0ea5e9",
  "#ef4444",
  "#a855f7",
  "#84cc16",
  "#14b8a6",
  "#f97316",
  "#64748b",
  "#a16207",
];
const labelColours = new Map();

export function colourOf(label) {
  if (!labelColours.has(label)) labelColours.set(label, PALETTE[labelColours.size % PALETTE.length]);
  return labelColours.get(label);
}

export const tinted = (label) => ({ style: { "--tint": colourOf(label) } });
