// Keeps a page current: the server renders it again, and the regions that changed are swapped in.
const main = document.getElementById("main");
const FOCUSABLE = "a[href], button, summary, [tabindex]";
const MOST_LOG_SHOWN = 400_000;
const rendered = new Map([...main.querySelectorAll("[data-live]")].map((region) => [region.id, region.innerHTML]));

function showBoundaries(root) {
  for (const boundary of root.querySelectorAll(".boundary")) {
    const { x, width } = boundary.getBBox();
    const frame = boundary.closest(".scroll");
    frame.scrollLeft = x + width / 2 - frame.clientWidth / 2;
  }
}

// What the reader opened, scrolled or focused stays so.
function swap(region, fresh) {
  const opened = [...region.querySelectorAll("details[id]")].map((one) => [one.id, one.open]);
  const scrolled = [...region.querySelectorAll(".scroll")].map((one) => one.scrollLeft);
  const focused = [...region.querySelectorAll(FOCUSABLE)].includes(document.activeElement) && document.activeElement;
  region.replaceChildren(...fresh.childNodes);
  for (const [id, open] of opened) document.getElementById(id)?.toggleAttribute("open", open);
  showBoundaries(region);
  region.querySelectorAll(".scroll").forEach((one, at) => scrolled[at] && (one.scrollLeft = scrolled[at]));
  const isSame = (one) => one.href === focused.href && (one.href || one.textContent === focused.textContent);
  if (focused) [...region.querySelectorAll(FOCUSABLE)].find(isSame)?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href, { headers: { Accept: "text/html" } });
  if (response.status === 401) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const regions = [...page.querySelectorAll("[data-live]")];
  if (regions.some((fresh) => !rendered.has(fresh.id))) return location.reload();
  for (const fresh of regions) {
    const region = document.getElementById(fresh.id);
    const isBeingCopied = !getSelection().isCollapsed && getSelection().containsNode(region, true);
    if (fresh.innerHTML === rendered.get(fresh.id)) continue;
    if (isBeingCopied) return;
    rendered.set(fresh.id, fresh.innerHTML);
    swap(region, fresh);
  }
  main.dataset.refresh = page.getElementById("main").dataset.refresh;
}

async function keepCurrent() {
  let took = 0;
  while (Number(main.dataset.refresh)) {
    // A slow page is asked for less often.
    await new Promise((wake) => setTimeout(wake, Math.max(1000 * main.dataset.refresh, 4 * took)));
    if (document.hidden) continue;
    const began = performance.now();
    const isCurrent = await refresh().then(() => true, () => false);
    document.getElementById("offline").hidden = isCurrent;
    took = performance.now() - began;
  }
}

function followLog(log) {
  const events = new EventSource(log.dataset.follow);
  const show = (text) => {
    const wasAtTheEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    log.textContent = text.length > MOST_LOG_SHOWN ? `[…]\n${text.slice(-MOST_LOG_SHOWN)}` : text;
    if (wasAtTheEnd) log.scrollTop = log.scrollHeight;
  };
  events.addEventListener("replace", ({ data }) => show(JSON.parse(data)));
  events.addEventListener("append", ({ data }) => show(log.textContent + JSON.parse(data)));
  events.addEventListener("end", () => events.close());
}

const log = document.getElementById("log");
if (log) log.scrollTop = log.scrollHeight;
if (log?.dataset.follow) followLog(log);
showBoundaries(main);
keepCurrent();
