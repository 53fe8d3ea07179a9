// Images, with boxes or a mask on top.
import { colourOf, tinted } from "./colours.js";
import { h } from "./dom.js";
import { percent } from "./format.js";

export const pictureView = (image, ...overlays) =>
  h(
    "div.picture",
    { style: { "--ratio": image.width / image.height || 1 } },
    h("img", { src: image.url, alt: image.name }),
    overlays,
  );

export function boxesView(image, objects) {
  const boxView = ({ label, score, box: [left, top, right, bottom] }) => {
    const [across, down] = [image.width, image.height].map((side) => (edge) => percent(edge / side, 2));
    const place = {
      left: across(left),
      top: down(top),
      width: across(right - left),
      height: down(bottom - top),
    };
    const name = score === undefined ? label : `${label} ${percent(score)}`;
    return h(
      "div.box",
      { title: name, style: { ...place, "--tint": colourOf(label) } },
      objects.length <= 6 && h("span", name),
    );
  };
  const labels = objects.map(({ label }) => label);
  const tally = (label) => `${labels.filter((one) => one === label).length} × ${label}`;
  return [pictureView(image, objects.map(boxView)), keysView([...new Set(labels)].sort(), tally)];
}

/** Each pixel of `mask.url` is a number, which `mask.classes` names. */
export function maskView(image, mask) {
  const [canvas, source] = [h("canvas"), new Image()];
  source.addEventListener("load", () => {
    Object.assign(canvas, { width: source.width, height: source.height });
    const context = canvas.getContext("2d", { willReadFrequently: true });
    context.drawImage(source, 0, 0);
    const pixels = context.getImageData(0, 0, source.width, source.height);
    const paints = Array(256).fill([0, 0, 0, 0]);
    for (const [number, label] of Object.entries(mask.classes)) {
      paints[number] = [
        ...colourOf(label)
          .match(/\w\w/g)
          .map((pair) => parseInt(pair, 16)),
        150,
      ];
    }
    for (let at = 0; at < pixels.data.length; at += 4) pixels.data.set(paints[pixels.data[at]], at);
    context.putImageData(pixels, 0, 0);
  });
  source.src = mask.url;
  return [pictureView(image, canvas), keysView(Object.values(mask.classes).sort(), String)];
}

function keysView(labels, text) {
  const chips = labels.map((label) => h("span.chip", tinted(label), text(label)));
  return h("div.chips", labels.length ? chips : h("span.muted", "Nothing"));
}
