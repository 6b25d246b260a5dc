// Calls the node. A password is kept only in this module's memory, so that the browser never
// attaches it to a request of its own accord.

/** The node closes a connection after ten seconds. */
const TIMEOUT_MS = 12_000;

let authorization = null;

/** `status` is 0 if no answer came. `code` is MySQL's error number, if there is one. */
export class Failure extends Error {
  constructor(status, message, code) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

export function useAccount(user, password) {
  const utf8 = new TextEncoder().encode(`${user}:${password}`);
  authorization = `Basic ${btoa(Array.from(utf8, (byte) => String.fromCharCode(byte)).join(""))}`;
}

/** A GET, or with a body a POST. */
export async function call(route, body) {
  const options = { headers: {}, credentials: "omit", signal: AbortSignal.timeout(TIMEOUT_MS) };
  if (authorization) options.headers.authorization = authorization;
  if (body) {
    options.method = "POST";
    options.headers["content-type"] = "application/json";
    options.body = JSON.stringify(body);
  }
  let response, answer;
  try {
    response = await fetch(`api/${route}`, options);
    answer = await response.json();
  } catch {
    if (response && !response.ok) throw new Failure(response.status, `HTTP ${response.status}`);
    throw new Failure(0, "This SQL node does not answer.");
  }
  if (!response.ok) throw new Failure(response.status, answer.message, answer.code);
  return answer;
}
