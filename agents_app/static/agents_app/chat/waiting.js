// Pauses between attempts.

// Resolve after `ms`, or sooner if the network comes back or `signal` aborts.
export function pause(ms, signal) {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      removeEventListener("online", end);
      signal.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, ms);
    addEventListener("online", end);
    signal.addEventListener("abort", end);
  });
}

// The random part keeps every page from coming back at the same moment after a deploy.
export const backOff = (failures) => Math.min(400 * 2 ** failures, 8000) * (0.5 + Math.random() / 2);
