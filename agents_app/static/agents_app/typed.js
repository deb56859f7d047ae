// Keeps what was typed in view when a live update takes its form away.
const kept = document.getElementById("kept");
// The forms whose text the server has taken.
const delivered = new WeakSet();

const element = (name, properties) => Object.assign(document.createElement(name), properties);

export function typedIn(form) {
  const fields = [...form.elements].filter(({ type }) => ["textarea", "text", "number"].includes(type));
  return fields.filter(({ value, defaultValue }) => value.trim() && value !== defaultValue).map(({ value }) => value);
}

// A form that is on its way is left until its outcome is known.
export function keepIfGone(form) {
  if (form.isConnected || form.ariaBusy || delivered.has(form)) return;
  const texts = typedIn(form);
  if (!texts.length) return;
  const card = element("section", { className: "card" });
  card.append(
    element("h2", { textContent: "What you typed" }),
    element("p", { className: "muted", textContent: "The page has changed, and the form that held this is gone. Copy it if you still need it." }),
    ...texts.map((textContent) => element("p", { className: "prose", textContent })),
    element("button", { textContent: "Discard", onclick: () => card.remove() }),
  );
  kept.prepend(card);
}

document.addEventListener("sent", ({ target }) => delivered.add(target));
document.addEventListener("input", ({ target }) => delivered.delete(target.form));
