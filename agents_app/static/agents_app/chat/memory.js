// What a tab remembers over a reload. sessionStorage ends with the tab, and a browser may refuse it altogether.

export class Memory {
  constructor(url) {
    this.key = `agent-chat:${url}`;
  }

  read() {
    try {
      return JSON.parse(sessionStorage.getItem(this.key)) ?? {};
    } catch {
      return {};
    }
  }

  update(changes) {
    try {
      sessionStorage.setItem(this.key, JSON.stringify({ ...this.read(), ...changes }));
    } catch {
      // The chat still works, and a reload lands on the latest conversation.
    }
  }
}
