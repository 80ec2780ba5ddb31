// Elements are only ever built from nodes and strings, so no text is read as markup.

const find = (selector, within = document) => within.querySelector(selector);
const findAll = (selector, within = document) => [...within.querySelectorAll(selector)];
const grouped = (number) => Math.round(number).toLocaleString("en-US");
const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
const pause = () => new Promise((resolve) => setTimeout(resolve));

/** `name` is such as "span.badge.pass". Children may be nested in lists, and false ones are skipped. */
function make(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  return fill(element, ...children);
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

function makeSvg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** Puts an element or a range `offset` pixels below the top of its box, and leaves the page where it is. */
function scrollWithin(box, target, offset) {
  box.scrollTop += target.getBoundingClientRect().top - box.getBoundingClientRect().top - offset;
}

function showOnly(attribute, place) {
  for (const each of findAll(`[data-${attribute}]`)) each.hidden = Number(each.dataset[attribute]) !== place;
}
