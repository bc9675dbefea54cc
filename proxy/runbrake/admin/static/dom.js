// Views describe elements with `h`, and `patch` changes only what differs, so a refresh keeps focus, scroll and typing.
// Data reaches the page as text nodes and attribute values, never as markup.

const SVG_TAGS = new Set(["svg", "path"]);
const PROPERTIES = new Set(["value", "checked"]);
const described = new WeakMap();

const nodesOf = (children) =>
  [children]
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (typeof child === "object" ? child : { tag: "#text", text: String(child), props: {} }));

/** `h("td.number", {title}, ...children)`. The props are optional; `key` names an element among its siblings. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const props = rest[0]?.constructor === Object && !rest[0].tag ? rest.shift() : {};
  const names = [...classes, props.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: names || null }, children: nodesOf(rest) };
}

function keyed(items, describe) {
  const counts = new Map();
  return items.map((item) => {
    const { tag, props } = describe(item);
    const name = `${tag} ${props.key ?? props.class?.split(" ")[0]}`;
    counts.set(name, (counts.get(name) ?? 0) + 1);
    return [`${counts.get(name)} ${name}`, item];
  });
}

export function patch(parent, children) {
  const focused = document.activeElement;
  patchChildren(parent, nodesOf(children));
  if (focused === document.activeElement) return;
  // Moving an element drops its focus. If it is gone, the keyboard goes on from the heading.
  (focused?.isConnected ? focused : parent.querySelector("h1"))?.focus({ preventScroll: true });
}

function patchChildren(parent, nodes) {
  const wanted = new Map(keyed(nodes, (node) => node));
  const present = new Map(keyed([...parent.childNodes], (element) => described.get(element) ?? { props: {} }));
  for (const [key, element] of present) if (!wanted.has(key)) element.remove();
  let next = parent.firstChild;
  for (const [key, node] of wanted) {
    const element = present.get(key) ?? create(node.tag);
    update(element, node);
    if (element === next) next = next.nextSibling;
    else parent.insertBefore(element, next);
  }
}

function create(tag) {
  if (tag === "#text") return document.createTextNode("");
  return SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

function update(element, node) {
  if (described.get(element) === node) return;
  const before = described.get(element)?.props ?? {};
  described.set(element, node);
  if (node.tag === "#text") {
    if (element.data !== node.text) element.data = node.text;
    return;
  }
  patchChildren(element, node.children);
  for (const name of Object.keys({ ...before, ...node.props })) {
    const value = node.props[name];
    if (value === before[name] || name === "key") continue;
    // Setting a field to what was just typed into it would end a phone keyboard's composition.
    if (name === "value" && element.tagName === "INPUT" && element.value === value) continue;
    if (name.startsWith("--")) element.style.setProperty(name, value ?? "");
    else if (name.startsWith("on") || PROPERTIES.has(name)) element[name] = value ?? "";
    else if (value == null || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
}
