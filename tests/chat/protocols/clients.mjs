// Holds a conversation through a real client, and prints what that client made of it.
// Arguments: the package, the chat's URL, a token, and a URL that lets the model go on.
const [name, base, token, goOn] = process.argv.slice(2);
const library = await import(name);
const headers = { Authorization: `Bearer ${token}` };
const seen = { errors: [] };

// The model waits until the client has shown half of a remark, and then until it has shown the tool's status line.
const released = {};
const release = (what, text) => {
  if (!text) return;
  seen[what] ??= text;
  released[what] ??= fetch(`${goOn}/${what}`);
};

async function aiSdk() {
  const textsOf = (message) => message.parts.filter((part) => part.type === "text").map((part) => part.text);
  const api = `${base}ai-sdk/${name === "ai" ? "?reset-step" : ""}`;
  // `useChat` is this class, with React's state.
  const open = (messages, headers) => new library.AbstractChat({
    id: "first",
    transport: new library.DefaultChatTransport({ api, headers }),
    onData: (part) => release("line", part.data.text),
    onError: (error) => seen.errors.push(error.message),
    state: {
      status: "ready",
      messages,
      snapshot: structuredClone,
      pushMessage(message) { this.messages = [...this.messages, message]; },
      replaceMessage(index, message) {
        this.messages = this.messages.with(index, structuredClone(message));
        if (message.role === "assistant") release("remark", textsOf(message).join(""));
      },
    },
  });
  const chat = open([], headers);
  for (const text of ["Where is it?", "Thanks", "Fail"]) await chat.sendMessage({ text });
  seen.status = chat.status;
  seen.held = chat.messages.map(textsOf);
  const loaded = await (await fetch(`${base}ai-sdk/first/messages`, { headers })).json();
  const reloaded = open(await library.validateUIMessages({ messages: loaded }), headers);
  await reloaded.resumeStream();
  await reloaded.regenerate();
  seen.reloaded = reloaded.messages.map((message) => textsOf(message).join(""));
  await open([], { Authorization: "Bearer wrong" }).sendMessage({ text: "Hi" });
}

async function agUi() {
  const open = (headers) => {
    const agent = new library.HttpAgent({ url: `${base}ag-ui/`, threadId: "first", headers });
    agent.subscribe({
      onTextMessageContentEvent: ({ event }) => release("remark", event.delta),
      onStepStartedEvent: ({ event }) => release("line", event.stepName),
      onRunErrorEvent: ({ event }) => { seen.errors.push(event.message); },
    });
    return agent;
  };
  const agent = open(headers);
  seen.states = [];
  for (const content of ["Where is it?", "Thanks", "Fail"]) {
    agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    seen.states.push((await agent.runAgent()).result?.state ?? null);
    seen.first ??= agent.messages.map((message) => message.content);
  }
  await fetch(`${base}conversations/first/retry/`, { method: "POST", headers });
  const reloaded = open(headers);
  await reloaded.runAgent();
  seen.reloaded = reloaded.messages.map((message) => message.content);
  await open({ Authorization: "Bearer wrong" }).runAgent().catch((error) => seen.errors.push(error.payload.error.message));
}

await (name === "@ag-ui/client" ? agUi() : aiSdk());
await Promise.all(Object.values(released));
console.log(JSON.stringify(seen));
