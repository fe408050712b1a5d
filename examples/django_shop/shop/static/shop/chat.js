// The page keeps nothing. It is drawn from the run's events, which a reload replays from the start.

const chat = document.querySelector("#chat");
const status = document.querySelector("#status");
const form = document.querySelector("#reply");

const RETRY_MS = 2000;
let stream; // the EventSource
let cursor = ""; // of the last event drawn
let isOver = false; // nothing more will come, until the customer writes
let draft; // the bubble of the reply that the model is writing

function bubble(role, text) {
  const element = Object.assign(document.createElement("p"), { className: role, textContent: text });
  chat.insertBefore(element, draft ?? null);
  form.scrollIntoView({ block: "nearest" });
  return element;
}

function dropDraft() {
  draft?.remove();
  draft = undefined;
}

const handlers = {
  text_delta({ text }) {
    if (text) (draft ??= bubble("assistant", "")).append(text);
  },
  reset: dropDraft, // the model call failed, or its worker died
  message({ role, text }) {
    if (role === "assistant") dropDraft();
    bubble(role, text);
    status.textContent = "Working…";
  },
  waiting({ question }) {
    bubble("assistant", question);
    status.textContent = "Waiting for your answer.";
  },
  answer({ value }) {
    bubble("user", value);
  },
  transition({ to }) {
    if (to === "executing") status.textContent = "Working…";
  },
  done({ ok, final, reason }) {
    isOver = final;
    if (ok) status.textContent = "";
    else if (reason === "review_required" && !final) status.textContent = "Waiting for approval.";
    else status.textContent = "This chat has stopped. Please start another.";
  },
};

// A fresh token for this run, if the customer is still signed in.
async function access() {
  const response = await fetch(chat.dataset.accessUrl, { redirect: "manual" });
  if (response.type === "opaqueredirect") location.reload();
  return response.json();
}

async function follow() {
  try {
    listen(await access());
  } catch {
    setTimeout(follow, RETRY_MS);
  }
}

function listen({ url, token }) {
  stream?.close();
  const source = (stream = new EventSource(`${url}/events?token=${token}&after=${cursor}`));
  for (const [type, handle] of Object.entries(handlers)) {
    source.addEventListener(type, (event) => {
      cursor = event.lastEventId;
      isOver = false;
      handle(JSON.parse(event.data).data);
    });
  }
  // The browser reconnects by itself, unless it is refused, as when the token has expired.
  source.onerror = () => {
    if (source.readyState === EventSource.CLOSED && !isOver) setTimeout(follow, RETRY_MS);
  };
}

// A message also answers an open question. The key stays until the text changes, so that to send
// again after a lost reply does not say it twice.
let key = crypto.randomUUID();
form.oninput = () => (key = crypto.randomUUID());
form.onsubmit = async (event) => {
  event.preventDefault();
  try {
    const run = await access();
    const response = await fetch(`${run.url}/messages`, {
      method: "POST",
      headers: {
        Authorization: `Bearer ${run.token}`,
        "Content-Type": "application/json",
        "Idempotency-Key": key,
      },
      body: JSON.stringify({ text: form.elements.text.value }),
    });
    const receipt = await response.json();
    if (!response.ok) return void (status.textContent = receipt.detail);
    if (receipt.waits_on) status.textContent = "Waiting for approval. Your message will follow.";
    form.reset();
    isOver = false;
    listen(run);
  } catch {
    status.textContent = "That was not sent. Please try again.";
  }
};

follow();
