// Small helpers for the widget's elements.

export const copyOf = (root, template) => root.getElementById(template).content.firstElementChild.cloneNode(true);

// A function as the replacement, because "$&" in a file's name would otherwise be a pattern.
export const fill = (words, name) => words.replace("{name}", () => name);

// Writing the same text again would end a selection in it.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function link(element, url) {
  return Object.assign(element, { href: url, target: "_blank", rel: "noopener noreferrer nofollow" });
}

let policy = { createHTML: (html) => html };
try {
  policy = window.trustedTypes?.createPolicy("agent-chat", policy) ?? policy;
} catch {
  // The page lists its Trusted Types policies without ours. That matters only if it also requires them.
}

// Show HTML that the server has sanitised. Blocks that have not changed stay, and so does a selection in them.
export function setMarkdown(element, html, headingLevel) {
  const parsed = document.createElement("template");
  parsed.innerHTML = policy.createHTML(html);
  for (const each of parsed.content.querySelectorAll("a[href]")) each.target = "_blank";
  for (const each of parsed.content.querySelectorAll("h1, h2, h3, h4, h5, h6")) each.setAttribute("aria-level", headingLevel);
  const blocks = [...parsed.content.childNodes];
  const shown = [...element.childNodes];
  let same = 0;
  while (same < blocks.length && blocks[same].isEqualNode(shown[same] ?? null)) same += 1;
  for (const stale of shown.slice(same)) stale.remove();
  element.append(...blocks.slice(same));
}
