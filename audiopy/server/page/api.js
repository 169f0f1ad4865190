// Calls to the server. The key is kept in memory only.

let apiKey = "";

export function setApiKey(value) {
  apiKey = value;
}

export async function fetchApi(path, options = {}) {
  const headers = apiKey ? { Authorization: `Bearer ${apiKey}` } : {};
  const response = await fetch(`v1/${path}`, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw Object.assign(new Error(body?.error?.message ?? response.statusText), { status: response.status });
}

/** Posts `body` to `path`, and yields its server-sent events. */
export async function* streamEvents(path, body, signal) {
  const response = await fetchApi(path, { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const messages = (pending + read.value).split("\n\n");
    pending = messages.pop();
    for (const message of messages) {
      if (message === "data: [DONE]") return;
      const event = JSON.parse(message.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("the connection was lost");
}
