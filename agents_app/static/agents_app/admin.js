// The admin's forms work without this, except for adding rows.
addEventListener("DOMContentLoaded", () => {
  const make = (tag, properties, ...children) => {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  };

  document.addEventListener("click", ({ target }) => {
    if (target.matches("[data-remove-row]")) target.closest(".keys").remove();
    if (!target.matches("[data-add-row]")) return;
    const rows = target.closest(".key-rows");
    const template = rows.querySelector("template");
    const row = template.content.firstElementChild.cloneNode(true);
    const number = rows.dataset.next++;
    for (const input of row.querySelectorAll("[name]")) input.name = input.name.replace("__row__", number);
    template.before(row);
    row.querySelector("input, select").focus();
  });

  // A form with data-once ignores a second submit while the first is under way, so that its answer is not lost.
  document.addEventListener("submit", (event) => {
    if (event.defaultPrevented || !event.target.matches("[data-once]")) return;
    if (event.target.hasAttribute("aria-busy")) event.preventDefault();
    event.target.setAttribute("aria-busy", "true");
  });
  const release = () => {
    for (const form of document.querySelectorAll("[data-once]")) form.removeAttribute("aria-busy");
  };
  addEventListener("pageshow", ({ persisted }) => persisted && release()); // After Back.
  window.navigation?.addEventListener("navigateerror", release); // After Stop.

  // Django refuses a post with over 1,000 inputs, so a large form sends most of them as one.
  const definition = document.querySelector("[data-definition]")?.closest("form");
  definition?.addEventListener("formdata", ({ formData }) => {
    const inputs = [...formData].filter(([name]) => name !== "csrfmiddlewaretoken" && !name.startsWith("_"));
    if (inputs.length < 200) return;
    for (const name of new Set(inputs.map(([name]) => name))) formData.delete(name);
    formData.append("_packed", new URLSearchParams(inputs));
  });

  for (const list of document.querySelectorAll("div.checklist")) {
    // The server has packed the ticks of a very long list, for a browser without scripts.
    list.querySelector("[name=_packed]")?.remove();
    for (const box of list.querySelectorAll(":disabled")) box.disabled = false;
    if (list.children.length <= 20) continue;
    const filter = make("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter this list" });
    filter.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
    filter.addEventListener("input", () => {
      const words = filter.value.toLowerCase().split(/\s+/);
      for (const row of list.querySelectorAll("div")) row.hidden = !words.every((word) => row.textContent.toLowerCase().includes(word));
    });
    list.prepend(filter);
  }

  // Go to the delegation whose Edit button was pressed.
  const opened = document.querySelector("[data-opened]")?.dataset.opened;
  const delegation = opened && document.querySelector(`.inline-related:has([name$="-id"][value="${opened}"])`);
  if (delegation) addEventListener("load", () => delegation.querySelector("select").focus());

  // Suggest the chosen provider's models in each model input.
  const known = JSON.parse(document.getElementById("known-models")?.textContent ?? "{}");
  const suggestions = document.body.appendChild(make("datalist", { id: "model-suggestions" }));
  document.addEventListener("focusin", ({ target }) => {
    if (!target.matches("input[name=model], input[name$='-model']")) return;
    const provider = target.form.elements[target.name.replace(/model$/, "provider")]?.value;
    suggestions.replaceChildren(...(known[provider] ?? []).map((value) => make("option", { value })));
    target.setAttribute("list", suggestions.id);
  });

  // Show only the fields of the chosen kind, and any others that already hold a value.
  const kind = document.getElementById("id_kind");
  const isFilled = (part) => [...part.querySelectorAll("input[type=text], textarea, select")].some((field) => field.value);
  const showKind = () => {
    for (const section of document.querySelectorAll("fieldset.for-kind")) {
      section.hidden = !isFilled(section) && !section.querySelector(".errorlist") && !section.classList.contains(`kind-${kind.value}`);
    }
    for (const label of document.querySelectorAll(".field-settings [data-key]")) {
      const applies = label.dataset.key.startsWith("auth.") ? /^(http|mcp)$/ : /^(sqlite|postgres|mysql|django|sql_connector)$/;
      label.hidden = !isFilled(label) && !applies.test(kind.value);
    }
  };
  kind?.addEventListener("change", showKind);
  if (kind) showKind();

  // Only a code agent has a sandbox. Another kind resets it, and going back to code brings the choice back.
  const sandbox = document.getElementById("id_sandbox");
  if (sandbox) {
    let chosen = sandbox.value;
    const showSandbox = () => (sandbox.closest(".form-row").hidden = kind.value !== "code" && sandbox.value === "monty");
    sandbox.addEventListener("change", () => (chosen = sandbox.value));
    kind.addEventListener("change", () => {
      sandbox.value = kind.value === "code" ? chosen : "monty";
      showSandbox();
    });
    showSandbox();
  }

  document.querySelector("[data-offers]")?.addEventListener("change", ({ target }) => {
    const offered = JSON.parse(target.dataset.offers)[target.value] ?? {};
    for (const name of ["fields", "filters"]) {
      const box = (value) => make("div", {}, make("label", {}, make("input", { type: "checkbox", name, value }), ` ${value}`));
      document.getElementById(`id_${name}`).replaceChildren(...(offered[name] ?? []).map(box));
    }
  });

  // Filter and tick the operations of an OpenAPI file.
  const operations = document.querySelector("[data-operations]");
  if (operations) {
    const rows = [...operations.querySelectorAll(".operation")];
    const count = () => {
      const ticked = rows.filter((row) => row.control.checked).length;
      operations.querySelector("[data-count]").textContent = `${ticked} of ${rows.length} ticked`;
    };
    operations.querySelector("[data-filter]").addEventListener("input", ({ target }) => {
      const words = target.value.toLowerCase().split(/\s+/);
      for (const row of rows) row.hidden = !words.every((word) => row.textContent.toLowerCase().includes(word));
    });
    operations.addEventListener("click", ({ target }) => {
      if (target.dataset.tick) {
        const shown = rows.filter((row) => !row.hidden && !row.control.disabled);
        for (const row of shown) row.control.checked = target.dataset.tick === "true";
      }
      count();
    });
    count();
  }

  // The browser does not restore a definition's inputs after Back, because it would hide others' changes. This puts
  // back only the person's own edits, where what they edited is still as it was, and lists the other ones.
  if (definition) {
    const isBox = (input) => input.type === "checkbox";
    const keyOf = (input) => (isBox(input) ? `${input.name}=${input.value}` : input.name);
    const textOf = (input) => (isBox(input) ? (input.checked ? "ticked" : "") : input.value);
    const inputs = () => new Map([...definition.querySelectorAll(":is(input, select, textarea)[name]")].map((each) => [keyOf(each), each]));
    const shown = new Map([...inputs()].map(([key, input]) => [key, textOf(input)]));
    // Rows are named by their position, so their edits fit only while all of the rows are the same.
    const isInRow = (key) => /-\d+(-|$)/.test(key);
    const rows = JSON.stringify([...shown].filter(([key]) => isInRow(key)));
    const left = performance.getEntriesByType("navigation")[0]?.type === "back_forward" && history.state?.definition;
    const lost = [];
    let present = inputs();
    for (const { key, label, was, text, words } of left?.edits ?? []) {
      const input = present.get(key);
      if (input && textOf(input).trim() === text.trim()) continue;
      // An edit that was sent may have been saved, and since undone on purpose.
      if (input && !left.wasSent && (shown.get(key) ?? "") === was && (!isInRow(key) || left.rows === rows)) {
        input[isBox(input) ? "checked" : "value"] = text;
        input.dispatchEvent(new Event("change", { bubbles: true }));
        if (input.matches("select")) present = inputs(); // A choice can bring other inputs.
      } else lost.push(make("span", {}, `${label}: ${words || "cleared"}`));
    }
    if (left?.hasRemoved && (!left.wasSent || left.rows === rows)) lost.push(make("span", {}, "The removal of a row"));
    if (lost.length) {
      const note = left.wasSent
        ? "You have already sent these edits, so they were not put back. This form shows what is saved now."
        : "This form shows what is saved now, so these edits of yours were not put back:";
      definition.prepend(make("section", { className: "stale", role: "status" }, make("p", { className: "caution" }, note), make("pre", { className: "diff" }, ...lost)));
    }
    let wasSent = false;
    const wordsOf = (input) => (input.matches("select") ? input.selectedOptions[0]?.text : textOf(input));
    // A label in a closed section has no innerText.
    const labelOf = ({ labels: [label], ariaLabel, name }) => (label?.innerText || label?.textContent || ariaLabel || name).trim().split(/:?\n|:$/)[0];
    const remember = () => {
      const now = inputs();
      const hasRemoved = [...shown.keys()].some((key) => isInRow(key) && !now.has(key));
      const edits = [...now]
        .map(([key, input]) => ({ key, input, was: shown.get(key) ?? "", text: textOf(input) }))
        .filter(({ input, was, text }) => input.type !== "hidden" && text !== was)
        .map(({ input, ...edit }) => ({ ...edit, words: wordsOf(input), label: labelOf(input) }));
      history.replaceState({ definition: { rows, edits, wasSent, hasRemoved } }, "");
    };
    definition.addEventListener("change", remember);
    definition.addEventListener("submit", () => {
      wasSent = true;
      remember(); // Some phone browsers send no beforeunload.
    });
    addEventListener("beforeunload", remember); // Text that still has the focus has sent no change.
  }

  const reloading = document.querySelector("[data-reload]");
  if (reloading) setTimeout(() => location.reload(), reloading.dataset.reload * 1000);

  // Open collapsed sections that hold a value, so that it is not overlooked.
  for (const section of document.querySelectorAll(".inline-related .collapse details:first-child, .collapse > details:has(.field-default_backend)")) {
    section.open ||= isFilled(section);
  }
});
