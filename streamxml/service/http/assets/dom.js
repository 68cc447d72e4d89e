// Labels and words come from the stream, so they only ever enter the page as text nodes.

const CONTROLS = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

/** Spell out control characters, and those that reorder the text around them. */
export function visible(text) {
  return text.replace(CONTROLS, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.map((child) => (typeof child === "string" ? visible(child) : child)));
  return node;
}

/** Parse HTML that the daemon's own templates have made, and return its first element. */
export function parse(html) {
  return element("template", { innerHTML: html }).content.firstElementChild;
}

/** Make `shown` match `fresh`, but for the parts that hold a selection. Say if any was kept. */
export function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return false;
  const selection = getSelection();
  if (selection.isCollapsed || !selection.containsNode(shown, true)) {
    shown.replaceWith(fresh);
    return false;
  }
  const [parts, freshParts] = [[...shown.childNodes], [...fresh.childNodes]];
  if (parts.length === 0 || parts.length !== freshParts.length) return true;
  return parts.map((part, index) => update(part, freshParts[index])).includes(true);
}
