// Every page is built here, from nodes and text. Nothing is ever parsed as markup.

const HANDLERS = ["onclick", "onchange"];
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Gives `parent` these children, but keeps the nodes that it has wherever it can, so that focus,
// selection and scrolling outlast a refresh. A node with a `data-key` is matched by that.
export function patch(parent, ...children) {
  const keyOf = (node) => node.dataset?.key;
  const before = Map.groupBy(parent.childNodes, (node) => keyOf(node) ?? node.nodeName);
  const after = present(children).map((child) => {
    const node = child instanceof Node ? child : new Text(child);
    const old = before.get(keyOf(node) ?? node.nodeName)?.shift();
    return old ? update(old, node) : node;
  });
  for (const unused of [...before.values()].flat()) unused.remove();
  let next = parent.firstChild;
  for (const node of after) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(old, node) {
  if (old === node) return old;
  if (node instanceof Text) {
    if (old.data !== node.data) old.data = node.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = node[name];
  patch(old, ...node.childNodes);
  return old;
}
