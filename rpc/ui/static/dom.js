// Pages describe what they show, and `render` changes only what differs, so focus and selection survive.
// Strings become text nodes and nothing else.

/** `h("a.button", { href }, ...children)`. A list among the children is spread. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const first = rest[0];
  const props = first?.constructor === Object && !first.tag ? { ...rest.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { tag, props, children: rest.flat(Infinity) };
}

const described = new WeakMap();

export function render(parent, children) {
  let node = parent.firstChild;
  for (const child of children) {
    // What is left out keeps its place as empty text, so that its siblings keep their elements.
    const fresh = drawn(node, child);
    if (!node) parent.append(fresh);
    else if (fresh !== node) node.replaceWith(fresh);
    node = fresh.nextSibling;
  }
  while (node) {
    const surplus = node;
    node = node.nextSibling;
    surplus.remove();
  }
}

function drawn(node, child) {
  // An element that its owner keeps up to date.
  if (child instanceof Element) return child;
  return child?.tag ? element(node, child) : text(node, child || child === 0 ? String(child) : "");
}

function text(node, content) {
  if (node?.nodeType !== Node.TEXT_NODE) return document.createTextNode(content);
  if (node.textContent !== content) node.textContent = content;
  return node;
}

function element(node, { tag, props, children }) {
  const reusable = node?.localName === tag && described.has(node) && described.get(node).key === props.key;
  const target = reusable ? node : document.createElement(tag);
  const before = described.get(target) ?? {};
  for (const name of Object.keys({ ...before, ...props })) {
    if (name !== "key" && props[name] !== before[name]) set(target, name, props[name]);
  }
  described.set(target, props);
  render(target, children);
  return target;
}

function set(target, name, value) {
  if (name.startsWith("on")) target[name] = value ?? null;
  else if (name === "value") target.value = value ?? "";
  else if (name === "selected") target.selected = value;
  // The content security policy forbids the attribute, but not this.
  else if (name === "style") target.style.cssText = value ?? "";
  else if (value == null || value === false) target.removeAttribute(name);
  else target.setAttribute(name, value === true ? "" : value);
}
