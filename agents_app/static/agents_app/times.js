// Shows each time from the `moment` tag in the reader's zone, which it names.
const formats = new Map();

function written(when, withSeconds) {
  const withYear = when.getFullYear() !== new Date().getFullYear();
  const key = `${withSeconds} ${withYear}`;
  if (!formats.has(key)) {
    const always = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23", timeZoneName: "short" };
    const options = { ...always, year: withYear ? "numeric" : undefined, second: withSeconds ? "2-digit" : undefined };
    formats.set(key, new Intl.DateTimeFormat(document.documentElement.lang || undefined, options));
  }
  return formats.get(key).format(when);
}

// Call this on a fetched page before patching it in, so that unchanged times are left alone.
export function localise(root) {
  for (const element of root.querySelectorAll("time[data-local]")) {
    const text = written(new Date(element.dateTime), element.dataset.local === "seconds");
    if (element.textContent !== text) element.textContent = text;
  }
}

localise(document);
// An observer runs before the browser paints, so a time that arrives in any other way never shows the server's zone.
new MutationObserver(() => localise(document)).observe(document.body, { subtree: true, childList: true, characterData: true });

// A field for a time is read in the reader's zone too, and sent as an instant.
for (const input of document.querySelectorAll("input[data-instant]")) {
  if (input.dataset.instant) {
    const when = new Date(input.dataset.instant);
    input.value = new Date(when - when.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
  }
  input.closest("label").querySelector("[data-zone]").textContent = new Intl.DateTimeFormat().resolvedOptions().timeZone;
  input.form.addEventListener("formdata", ({ formData }) => {
    const when = new Date(input.value);
    if (!Number.isNaN(when.getTime())) formData.set(input.name, when.toISOString());
  });
}
