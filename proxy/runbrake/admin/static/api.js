// The admin API, and the token that it needs. The token lasts as long as the tab.

import { stored } from "./stored.js";

const PATIENCE_MS = 30_000;
const TOLERATED_SKEW_MS = 3000;
const token = stored("sessionStorage", "runbrake-token");
let skew = 0;

export const hasToken = () => token.get() !== "";
export const setToken = (given) => token.set(given.trim());

/** The time by runbrake's clock, which is the one that ends a wait or a freeze. */
export const serverNow = () => Date.now() + skew;

function noteSkew(response) {
  // The header has only whole seconds, so following a small difference would make a countdown jump.
  const measured = Date.parse(response.headers.get("Date")) - Date.now();
  if (Math.abs(measured - skew) > TOLERATED_SKEW_MS) skew = measured;
}

/** `kind` is one of: off, token, store, unreachable, missing, refused. */
export class ApiError extends Error {
  constructor(kind, message = "") {
    // The code and the list of a body's keys are for a program's author, and a form has no use for them.
    super(message.replace(/^\[runbrake\] \w+: (runbrake's store failed: )?|; the body of `.*/gs, ""));
    this.kind = kind;
  }
}

function kindOf(status, message) {
  if (status === 401) return message.includes("API is off") ? "off" : "token";
  if (message.includes("store_failed")) return "store";
  if (message.includes("not_found")) return "missing";
  return status < 500 ? "refused" : "unreachable";
}

/** Returns the answer's JSON, or throws an ApiError. `key` is the request's Idempotency-Key. */
export async function send(method, path, body, key) {
  // A header takes bytes, one a character.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token.get().replace(/[\0\r\n]/g, " ")));
  const headers = { Authorization: `Bearer ${bytes}` };
  if (key) headers["Idempotency-Key"] = key;
  let response;
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    response = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body), signal, cache: "no-store" });
  } catch {
    throw new ApiError("unreachable", "the admin listener did not answer");
  }
  noteSkew(response);
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const message = String(answer?.error ?? `the answer, with status ${response.status}, was not runbrake's`);
  throw new ApiError(kindOf(response.status, message), message);
}

export const get = (path, query = {}) => send("GET", `${path}?${new URLSearchParams(query)}`);
export const ofTrajectory = (id, what) => `trajectories/${encodeURIComponent(id)}/${what}`;
