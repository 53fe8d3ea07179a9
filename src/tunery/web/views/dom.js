// The one way in which elements are made. A string is always a text node.

const isOptions = (value) => value?.constructor === Object;
const nodesOf = (children) => children.flat(Infinity).filter(Boolean);

function furnish(element, classes, rest) {
  const options = isOptions(rest[0]) ? rest.shift() : {};
  element.classList.add(...classes.filter(Boolean));
  element.append(...nodesOf(rest));
  for (const [name, value] of Object.entries(options)) {
    if (value === undefined || value === null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else if (name === "class") element.classList.add(value);
    else if (name === "value") element.value = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  return element;
}

/** h("a.button", { href }, "Text", child, [more]); null, false and the number 0 are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return furnish(document.createElement(tag), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

export function fill(element, ...children) {
  element.replaceChildren(...nodesOf(children));
  return element;
}
