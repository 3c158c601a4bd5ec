// Brings a live element into line with a freshly rendered one, leaving alone what a person has touched:
// focus, typed text, open details, and the place of every card that they might be about to click.

const SETTLE_MS = 800;

export function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if ("cards" in old.dataset) {
    patchCards(old, fresh);
  } else if (!("still" in old.dataset)) {
    patchAttributes(old, fresh);
    patchChildren(old, fresh);
  }
}

function patchAttributes(old, fresh) {
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

// A child is known by its id, or else by its position among the siblings of its kind.
function byKey(parent) {
  const counts = {};
  return new Map([...parent.childNodes].map((node) => {
    const kind = node.nodeName;
    return [node.id ? `${kind}#${node.id}` : `${kind} ${(counts[kind] = (counts[kind] ?? 0) + 1)}`, node];
  }));
}

function patchChildren(parent, fresh) {
  const olds = byKey(parent), wanted = byKey(fresh);
  for (const [key, node] of olds) if (!wanted.has(key)) node.remove();
  let next = parent.firstChild;
  for (const [key, node] of wanted) {
    const old = olds.get(key);
    // Moving an element would blur it, so whatever stands before the focused one moves instead.
    if (old === next || old?.contains(document.activeElement)) next = old.nextSibling;
    else parent.insertBefore(old ?? node, next);
    if (old) patch(old, node);
  }
}

// A card is never removed, moved or reused, so a click cannot land on another call than the one that was read.
// A new one goes to the end, and ignores clicks that were meant for whatever it displaced.
function patchCards(list, fresh) {
  const wanted = new Map([...fresh.children].map((card) => [card.id, card]));
  for (const card of list.children) {
    const meta = wanted.get(card.id)?.querySelector(".meta");
    if (meta) patch(card.querySelector(".meta"), meta);
    else if (!card.dataset.closed) closeCard(card, list.dataset.cards || "No longer waiting");
    wanted.delete(card.id);
  }
  for (const card of wanted.values()) {
    card.inert = true;
    list.append(card);
    setTimeout(() => (card.inert = false), SETTLE_MS);
  }
}

export function closeCard(card, message) {
  card.dataset.closed = message;
  if (card.contains(document.activeElement)) {
    card.tabIndex = -1; // the keyboard goes on from here
    card.focus({ preventScroll: true });
  }
  card.querySelector("fieldset")?.setAttribute("disabled", "");
}
