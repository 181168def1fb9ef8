// The server, as the console sees it.

export const session = { token: sessionStorage.getItem("token"), who: null };

export function signIn(token) {
  session.token = token;
  if (token) sessionStorage.setItem("token", token);
  else sessionStorage.removeItem("token");
}

export const may = (role) => session.who.roles.some((own) => own === role || own === "admin");

// An approver must see 12345678901234567890 and 1.10 as they will be sent, so a number that
// JavaScript would write otherwise stays as its text.
export const parse = (text) =>
  JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );

export const query = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value || value === 0));

async function request(path, options) {
  const headers = { authorization: `Bearer ${session.token}`, "content-type": "application/json" };
  const response = await fetch(`v1/${path}`, { ...options, headers });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw Object.assign(new Error(problem.detail ?? `The server answered ${response.status}.`), { status: response.status });
}

export const get = async (path, fields = {}) => parse(await (await request(`${path}?${query(fields)}`)).text());

export const post = async (path, body = {}) =>
  parse(await (await request(path, { method: "POST", body: JSON.stringify(body) })).text());

/** Calls `hear` with each event's name and data. `EventSource` cannot send a token. */
export async function listen(fields, signal, hear) {
  const { body } = await request(`steps?${query(fields)}`, { signal });
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const events = (rest + chunk.value).split("\n\n");
    rest = events.pop();
    for (const lines of events.map((event) => event.split("\n"))) {
      const field = (name) => lines.find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
      if (field("data")) hear(field("event") ?? "step", parse(field("data")));
    }
  }
}
