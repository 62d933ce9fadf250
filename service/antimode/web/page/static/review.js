// Shows one answer at a time, and takes one key to label it, skip it or undo.

const byId = (id) => document.getElementById(id);
const { root, criterion } = byId("task").dataset;
const buttons = [...byId("labelling").querySelectorAll("button")];
const comment = byId("comment");
const done = [];
let waiting = [];
let isBusy = false;

async function call(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const reply = await fetch(`${root}v1/review/${path}`, { ...options, signal: AbortSignal.timeout(30000) });
  if (reply.status === 401) throw new Error("your session has ended. Sign in again in another tab");
  const answer = reply.status === 204 ? null : await reply.json();
  if (!reply.ok) throw Object.assign(new Error(answer.detail), { status: reply.status });
  return answer;
}

function passage(label, text) {
  const element = Object.assign(document.createElement("p"), { className: "quoted", dir: "auto", textContent: text });
  element.dataset.label = label;
  return element;
}

function card(answer, title) {
  const element = byId("answer").content.firstElementChild.cloneNode(true);
  const field = (name) => element.querySelector(`[data-field=${name}]`);
  const evidence = [
    ...(answer.context ?? []).map((text) => passage("Context", text)),
    ...(answer.tool_calls ?? []).map((tool) => passage("Tool", `${tool.name} ${JSON.stringify(tool.arguments)}`)),
  ];
  element.dataset.ticket = answer.ticket;
  element.querySelector("h2").textContent = title;
  field("output").textContent = answer.output;
  field("is_cut_short").hidden = !answer.is_cut_short;
  field("evidence").replaceChildren(...evidence);
  field("evidence").hidden = !evidence.length;
  return element;
}

function show(task) {
  const answers = [task, task?.other].filter(Boolean);
  waiting = answers.map((answer) => answer.ticket);
  byId("task").hidden = !task;
  byId("nothing").hidden = Boolean(task);
  byId("input").textContent = task?.input;
  byId("reference").textContent = task?.reference;
  byId("answers").replaceChildren(...answers.map((answer, place) => card(answer, task.other ? `Answer ${"AB"[place]}` : "The answer")));
  scrollTo(0, 0);
}

function markTurn() {
  const cards = [...byId("answers").children];
  for (const element of cards) element.ariaCurrent = cards.length > 1 && element.dataset.ticket === waiting[0];
  if (waiting.length < cards.length) cards.at(-1).scrollIntoView({ block: "nearest" });
  for (const button of buttons) button.disabled = !(button.id === "undo" ? done : waiting).length;
  byId("count").textContent = done.length ? `${done.length} done` : "";
}

const next = async () => show(await call(`next?${new URLSearchParams({ criterion, resume: true })}`));

async function answer(button) {
  const [ticket, said] = [waiting[0], { comment: comment.value }];
  try {
    await (button.id === "skip" ? call(`${ticket}/skip`, said) : call(ticket, { ...said, label: Number(button.value) }));
    done.push(ticket);
  } catch (error) {
    // An answer that is gone, or is now another reviewer's, needs no label.
    if (![404, 409].includes(error.status)) throw error;
  }
  comment.value = "";
  waiting.shift();
  if (!waiting.length) await next();
}

async function undo() {
  try {
    show(await call(`${done.at(-1)}/undo`, {}));
    done.pop();
  } catch (error) {
    if (error.status !== 409) throw error;
    // The label is final, and no reload would change that.
    byId("trouble").textContent = `Nothing was undone: ${error.message}.`;
  }
}

// A key that is pressed meanwhile is dropped, or it would label an answer that nobody has read.
async function oneAtATime(work) {
  if (isBusy) return;
  isBusy = true;
  byId("trouble").textContent = "";
  await work().catch((error) => (byId("trouble").textContent = `That did not work: ${error.message}. Reload if it lasts.`));
  isBusy = false;
  markTurn();
}

for (const button of buttons) {
  button.addEventListener("click", () => oneAtATime(() => (button.id === "undo" ? undo() : answer(button))));
}

byId("labelling").addEventListener("submit", (event) => {
  event.preventDefault();
  comment.blur();
});

document.addEventListener("keydown", (event) => {
  if (event.target === comment && event.key === "Escape") return comment.blur();
  if (event.target === comment || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "c") {
    event.preventDefault();
    comment.focus();
  }
  buttons.find((button) => button.dataset.key === event.key.toLowerCase())?.click();
});

// On a phone the views are one row that scrolls, which leaves room for the answer.
document.querySelector(".top [aria-current]").scrollIntoView({ block: "nearest", inline: "center" });
oneAtATime(next);
