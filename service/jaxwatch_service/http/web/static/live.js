// Keeps a page current: the server renders it again, and the regions that changed are swapped in.
const main = document.getElementById("main");
const FOCUSABLE = "a[href], button, summary, [tabindex]";
const MOST_LOG_SHOWN = 400_000;
const rendered = new Map([...main.querySelectorAll("[data-live]")].map((region) => [region.id, region.innerHTML]));

// Scrolls each bisection chart so that its last good and first bad candidates are in view.
function scrollToBoundaries(root) {
  for (const boundary of root.querySelectorAll(".boundary")) {
    const { x, width } = boundary.getBBox();
    const frame = boundary.closest(".scroll");
    frame.scrollLeft = x + width / 2 - frame.clientWidth / 2;
  }
}

function isSameControl(fresh, old) {
  return old.href ? fresh.href === old.href : !fresh.href && fresh.textContent === old.textContent;
}

// Replaces a region's content, and keeps whatever the reader had opened, scrolled or focused in it.
function swap(region, fresh) {
  const openStates = [...region.querySelectorAll("details[id]")].map((details) => [details.id, details.open]);
  const scrollPositions = [...region.querySelectorAll(".scroll")].map((frame) => frame.scrollLeft);
  const focused = [...region.querySelectorAll(FOCUSABLE)].find((control) => control === document.activeElement);
  region.replaceChildren(...fresh.childNodes);
  for (const [id, open] of openStates) document.getElementById(id)?.toggleAttribute("open", open);
  scrollToBoundaries(region);
  region.querySelectorAll(".scroll").forEach((frame, index) => {
    if (scrollPositions[index]) frame.scrollLeft = scrollPositions[index];
  });
  if (focused) {
    const successor = [...region.querySelectorAll(FOCUSABLE)].find((control) => isSameControl(control, focused));
    successor?.focus({ preventScroll: true });
  }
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
  let lastRefreshMs = 0;
  while (Number(main.dataset.refresh)) {
    // A slow page is asked for less often.
    await new Promise((wake) => setTimeout(wake, Math.max(1000 * main.dataset.refresh, 4 * lastRefreshMs)));
    if (document.hidden) continue;
    const began = performance.now();
    const isCurrent = await refresh().then(() => true, () => false);
    document.getElementById("offline").hidden = isCurrent;
    lastRefreshMs = performance.now() - began;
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
scrollToBoundaries(main);
keepCurrent();
