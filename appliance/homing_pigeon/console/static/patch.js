// Make a part of the page equal to a newer copy of it, and keep what the reader did there:
// focus, selection, typed text, scroll positions and opened details.

export function patch(current, next) {
  if (current.nodeType !== Node.ELEMENT_NODE) {
    if (current.nodeValue !== next.nodeValue) patchText(current, next.nodeValue);
  } else if (!current.isEqualNode(next)) {
    const follows = current.matches(".follow") && current.scrollHeight - current.scrollTop - current.clientHeight < 30;
    patchAttributes(current, next);
    patchChildren(current, next);
    if (follows) current.scrollTop = current.scrollHeight;
  }
}

// Scroll each box of output to its latest line.
export function showEnds(root) {
  for (const output of [root, ...root.querySelectorAll(".follow")]) {
    if (output.matches(".follow")) output.scrollTop = output.scrollHeight;
  }
}

function patchText(node, text) {
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
}

function patchAttributes(current, next) {
  for (const name of new Set([...current.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || name === "disabled" || value === current.getAttribute(name)) continue;
    if (value === null) current.removeAttribute(name);
    else current.setAttribute(name, value);
  }
}

// Elements are paired by id, or else in order among those of the same tag. A text goes with the element before it,
// so that no element has to be moved, which would take its focus.
function keyOf(node) {
  if (node.nodeType === Node.ELEMENT_NODE) return `${node.nodeName}#${node.id}`;
  return `after ${node.previousElementSibling ? keyOf(node.previousElementSibling) : ""}`;
}

function patchChildren(current, next) {
  const unused = new Map();
  for (const node of [...current.childNodes].reverse()) {
    if (!unused.has(keyOf(node))) unused.set(keyOf(node), []);
    unused.get(keyOf(node)).push(node);
  }
  const pairs = [...next.childNodes].map((node) => [unused.get(keyOf(node))?.pop(), node]);
  for (const nodes of unused.values()) nodes.forEach((node) => node.remove());

  let place = current.firstChild;
  for (const [kept, node] of pairs) {
    if (kept && kept === place) place = place.nextSibling;
    else current.insertBefore(kept ?? node, place);
    if (kept) patch(kept, node);
    else if (node.nodeType === Node.ELEMENT_NODE) showEnds(node);
  }
}
