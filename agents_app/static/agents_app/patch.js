// Updates an element to match another. It changes only what differs, so focus, open sections and typed text survive.
export function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.tagName === "FORM" || "draft" in old.dataset || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const byId = new Map([...old.children].map((each) => [each.id, each]));
  if ("grows" in old.dataset) {
    // The fresh element holds only the last children of a long list.
    for (const child of [...fresh.children]) {
      if (byId.has(child.id)) patch(byId.get(child.id), child);
      else old.append(child);
    }
    return;
  }
  let next = old.firstChild;
  const removeUntil = (kept) => {
    while (next && next !== kept) {
      const passed = next;
      next = next.nextSibling;
      passed.remove();
    }
  };
  for (const child of [...fresh.childNodes]) {
    const match = child.id ? byId.get(child.id) : next;
    if (match?.parentNode === old && match.nodeName === child.nodeName && match.id === child.id) {
      removeUntil(match);
      patch(match, child);
      next = match.nextSibling;
    } else {
      old.insertBefore(child, next);
    }
  }
  removeUntil(null);
}
