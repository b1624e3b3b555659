// Makes the buttons and dialogs work. Writes carry the token in a header, which no other site can make this browser send.
const ROOT = document.body.dataset.root;
const TOKEN_KEY = `jaxwatch-token${ROOT}`;
const LARGEST_FILE = 10_000_000;
const signOuts = new BroadcastChannel(`jaxwatch-sign-outs${ROOT}`);
const signIn = document.getElementById("sign-in");
const account = document.getElementById("account");
const notice = document.getElementById("notice");
let afterSignIn = null;
let noticeTimer;

function showNotice(text) {
  notice.textContent = text;
  notice.hidden = false;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.hidden = true), 2000 + 60 * text.length);
}

function isSignedIn() {
  return "signedIn" in document.body.dataset || localStorage.getItem(TOKEN_KEY) !== null;
}

function showAccount() {
  account.textContent = isSignedIn() ? "Sign out" : "Sign in";
}

// Empties the page first, so that nothing private stays in view if the server is slow or gone.
function clearAndReload() {
  document.body.replaceChildren();
  document.title = "jaxwatch";
  location.reload();
}

async function signOut() {
  localStorage.removeItem(TOKEN_KEY);
  const response = await fetch(`${ROOT}/api/v1/session`, { method: "DELETE" }).catch(() => null);
  if (!response?.ok) return showNotice("The server is not answering, so this browser is still signed in. Try again.");
  signOuts.postMessage("signed out");
  clearAndReload();
}

async function post(path, token, body) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body });
  const answer = await response.json().catch(() => ({ error: { message: response.statusText } }));
  if (!response.ok) throw Object.assign(new Error(answer.error.message), { status: response.status });
  return answer;
}

// Posts a request, and opens the page for the server's answer. Without a valid token, it first asks for one.
async function postAndOpen(path, body, showError = showNotice, pageFor = (run) => `/runs/${run.id}`) {
  const token = localStorage.getItem(TOKEN_KEY);
  try {
    if (token) return location.assign(ROOT + pageFor(await post(path, token, body)));
  } catch (error) {
    if (error.status !== 401) return showError(error.message);
    localStorage.removeItem(TOKEN_KEY);
    showAccount();
  }
  afterSignIn = () => postAndOpen(path, body, showError, pageFor);
  signIn.showModal();
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    showNotice("Copied.");
  } catch {
    prompt("Copy this:", text); // pages that are not on HTTPS or loopback have no clipboard
  }
}

// Copies a download. A prompt is no fallback here, since it would join the lines.
async function copyFrom(url) {
  try {
    const response = await fetch(url);
    if (!response.ok) throw new Error(response.statusText);
    await navigator.clipboard.writeText(await response.text());
    showNotice("Copied.");
  } catch {
    showNotice("It could not be copied. Download it instead.");
  }
}

// Reads a text file by its byte order mark, since PowerShell saves UTF-16 and Blob.text() knows only UTF-8.
function textOf(file) {
  if (file.size > LARGEST_FILE) throw new Error(`${file.name} is too large for an environment file: the limit is 10 MB.`);
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Choose it again.`));
    reader.readAsText(file);
  });
}

// Reads an end of a search: "jax==0.5.0", "2025-06-01", a pasted environment, or nothing for the default.
// An uploaded environment may have one such release or date beside it.
async function searchEnd(fields, which) {
  const typed = fields.get(which).trim();
  const upload = fields.get(`${which}-file`);
  const file = upload.name ? { name: upload.name, text: await textOf(upload) } : undefined;
  const [, name, version] = typed.match(/^([\w.-]+) *== *(\S+)$/) ?? [];
  if (!typed) return file && { file };
  if (name?.toLowerCase() === "python") return { file, python: version };
  if (name) return { file, pins: { [name]: version } };
  if (/^([\d./-]+|today)$/i.test(typed)) return { file, date: typed };
  if (file) throw new Error(`The ${which} end has both pasted text and a file. Keep one.`);
  return { file: { name: `The pasted ${which} end`, text: typed } };
}

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  const { dataset } = button;
  if ("copy" in dataset) copy(dataset.copy);
  if ("copyFrom" in dataset) copyFrom(dataset.copyFrom);
  if ("open" in dataset) document.getElementById(dataset.open).showModal();
  if ("close" in dataset) button.closest("dialog").close();
  if ("post" in dataset) {
    button.disabled = true;
    await postAndOpen(dataset.post, dataset.body);
    button.disabled = false;
  }
});

document.querySelector("form[data-search]")?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  const fields = new FormData(form);
  const { search: project, ref } = form.dataset;
  const showError = (text) => (form.querySelector(".problem").textContent = text);
  try {
    const [good, bad] = await Promise.all(["good", "bad"].map((which) => searchEnd(fields, which)));
    const request = { project, ref: ref || null, suites: [fields.get("suite")], good, bad };
    postAndOpen(`${ROOT}/api/v1/searches`, JSON.stringify(request), showError);
  } catch (error) {
    showError(error.message);
  }
});

document.querySelector("form[data-scan]")?.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  const fields = new FormData(form);
  const request = { against: { [fields.get("package")]: fields.get("choice") } };
  const showError = (text) => (form.querySelector(".problem").textContent = text);
  const pageFor = ({ against }) => `/ecosystem?${new URLSearchParams({ against })}`;
  postAndOpen(`${ROOT}/api/v1/ecosystem/scans`, JSON.stringify(request), showError, pageFor);
});

signIn.addEventListener("submit", async (event) => {
  event.preventDefault();
  const token = event.target.token.value.trim();
  try {
    await post(`${ROOT}/api/v1/session`, token);
  } catch (error) {
    const isUnknown = error.status === 401;
    signIn.querySelector(".problem").textContent = isUnknown ? "This token is unknown or revoked." : error.message;
    return;
  }
  localStorage.setItem(TOKEN_KEY, token);
  document.body.dataset.signedIn = "";
  showAccount();
  const next = afterSignIn;
  signIn.close();
  if (next) next();
  else if (document.querySelector("[data-locked]")) location.reload();
});

signIn.addEventListener("close", () => {
  afterSignIn = null;
  signIn.querySelector("form").reset();
  signIn.querySelector(".problem").textContent = "";
});

account.addEventListener("click", () => (isSignedIn() ? signOut() : signIn.showModal()));
signOuts.addEventListener("message", clearAndReload);
// Some browsers keep a page in memory for Back, whatever its Cache-Control says.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) clearAndReload();
});

document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("jaxwatch-theme", dataset.theme);
});

// The first page after the sign-in link brings the token for the buttons.
if (document.body.dataset.newToken) localStorage.setItem(TOKEN_KEY, document.body.dataset.newToken);
delete document.body.dataset.newToken;
if (document.querySelector("[data-locked]")) localStorage.removeItem(TOKEN_KEY);
showAccount();
