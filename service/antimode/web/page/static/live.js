// Keeps the view current, starts rollouts, and asks for a reason before an action.

const byId = (id) => document.getElementById(id);
const view = byId("view");
const PAUSE = 2000;
const TIMEOUT = 30000;

// Changes only what differs, so that focus, selection and scroll positions stay.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("select:focus, [data-kept]")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
  if (old.matches("option")) old.selected = old.defaultSelected;
}

const kind = (node) => `${node.nodeName} ${node.id ?? ""}`;

function isNextElement(element, node) {
  while (node?.nodeType === Node.TEXT_NODE) node = node.nextSibling;
  return node === element;
}

function patchChildren(old, fresh) {
  const unused = Map.groupBy(old.childNodes, kind);
  const pairs = [...fresh.childNodes].map((node) => [unused.get(kind(node))?.shift(), node]);
  for (const node of [...unused.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept) patch(kept, node);
    // Moving an element would reset its focus and scroll, so only text moves round it.
    if (kept && (kept === next || isNextElement(kept, next))) next = kept.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

// What is focused, or else the first part in view, stays where it is when others grow.
function holdingStill(change) {
  const box = (element) => element.getBoundingClientRect();
  const inView = (element) => box(element).bottom > 0 && box(element).top < innerHeight;
  const candidates = [...view.querySelectorAll(":focus"), ...view.children];
  const anchor = scrollY > 0 && candidates.find(inView);
  const top = anchor && box(anchor).top;
  change();
  if (anchor?.isConnected) scrollBy(0, box(anchor).top - top);
}

const withAncestors = (element) => (view.contains(element) ? [element, ...withAncestors(element.parentElement)] : []);

// If the focused element has gone, the focus moves to the nearest control, not to the page's top.
function refocus([focused, ...around]) {
  if (!focused || focused === document.activeElement) return;
  const near = around.filter((element) => element.isConnected && element !== view);
  const controls = near.map((element) => element.querySelector("button") ?? element.querySelector("a"));
  (focused.isConnected ? focused : (controls.find(Boolean) ?? view)).focus({ preventScroll: true });
}

let latestRequest = 0;
let shownAt = new Date();

async function update() {
  const request = ++latestRequest;
  const address = view.dataset.refresh || location.href;
  const reply = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT) }).catch(() => null);
  const html = reply?.ok && (await reply.text().catch(() => null));
  if (request !== latestRequest) return;
  byId("signed-out").hidden = reply?.status !== 401;
  byId("unreachable").hidden = Boolean(html) || reply?.status === 401;
  byId("unreachable").querySelector("span").textContent = shownAt.toLocaleTimeString();
  if (!html) return;
  const page = new DOMParser().parseFromString(html, "text/html");
  if (page.title !== document.title) byId("announcement").textContent = document.title = page.title;
  const focused = withAncestors(document.activeElement);
  holdingStill(() => patchChildren(view, page.getElementById("view")));
  refocus(focused);
  shownAt = new Date();
}

async function keepUpdating() {
  const started = performance.now();
  if (byId("updating").checked && !document.hidden) await update().catch(reportError);
  // A view that is costly to make is asked for less often.
  setTimeout(keepUpdating, Math.min(Math.max(PAUSE, 10 * (performance.now() - started)), TIMEOUT));
}

if ("refresh" in view.dataset) setTimeout(keepUpdating, PAUSE);

view.addEventListener("change", ({ target }) => {
  if (target.form?.id !== "picker") return;
  const chosen = [...new FormData(target.form)].filter(([, value]) => value);
  history.replaceState(null, "", `?${new URLSearchParams(chosen)}`);
  update();
});

// The dialog lies outside the view, and keeps the address that its button had when pressed.
const dialog = byId("confirm");
const form = dialog.querySelector("form");
let address;
let opener = [];

view.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-post]");
  if (!button) return;
  const { post, question, consequence } = button.dataset;
  if (question !== byId("question").textContent) form.elements.reason.value = "";
  address = post;
  opener = withAncestors(button);
  byId("question").textContent = question;
  byId("consequence").textContent = consequence;
  byId("proceed").textContent = button.textContent;
  byId("refusal").textContent = "";
  dialog.showModal();
});

byId("cancel").addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => refocus(opener));

const plain = (sentence) => sentence.replaceAll("`", "");

// The service's answer, or a `refusal` to show. An answer that names a view leads there.
async function send(address, body) {
  try {
    const reply = await fetch(address, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(TIMEOUT),
    });
    if (reply.status === 401) return { refusal: "Not done: sign in again in another tab, then repeat this." };
    const answer = reply.status === 204 ? {} : await reply.json();
    if (answer.view) location.assign(new URL(answer.view, reply.url));
    return reply.ok ? answer : { ...answer, refusal: `Not done: ${plain(answer.detail)}.` };
  } catch {
    return { refusal: "The service gave no clear answer, so this may or may not have been done." };
  }
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const { reason, by } = form.elements;
  if (reason.required && !(reason.value = reason.value.trim())) {
    byId("refusal").textContent = "Give a reason. It goes on record.";
    return reason.focus();
  }
  byId("proceed").disabled = true;
  const { refusal = "" } = await send(address, { reason: reason.value, by: by.value.trim() || undefined });
  byId("proceed").disabled = false;
  byId("refusal").textContent = refusal;
  if (refusal) {
    byId("proceed").focus();
  } else {
    reason.value = "";
    dialog.close();
  }
  update();
});

const start = byId("start");
const TYPING_PAUSE = 400;
let typing;

function typed() {
  const fields = [...start.elements].filter((field) => field.name);
  return Object.fromEntries(fields.map((field) => [field.name, field.type === "checkbox" ? field.checked : field.value]));
}

async function preview() {
  const asked = typing;
  const { lines = [] } = await send(`${start.dataset.root}rollouts/preview`, typed());
  if (asked !== typing) return;
  const paragraph = ([text, warns]) =>
    Object.assign(document.createElement("p"), { textContent: plain(text), className: warns ? "notice" : "" });
  byId("preview").replaceChildren(...lines.map(paragraph));
}

start?.addEventListener("input", () => {
  // Only the start that was refused may be forced, and not one that has been changed since.
  byId("force").hidden = true;
  byId("not-started").textContent = "";
  clearTimeout(typing);
  typing = setTimeout(preview, TYPING_PAUSE);
});

start?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const [asked, force] = [typing, event.submitter === byId("force")];
  const { refusal = "", forceable } = await send(`${start.dataset.root}rollouts`, { ...typed(), force });
  byId("not-started").textContent = refusal;
  byId("force").hidden = !forceable || asked !== typing;
});
