// What every page does: follow Airflow's theme, show values on hover, and keep its live parts up to date.
"use strict";
(() => {
  const REFRESH_SECONDS = 15;
  const isInAirflow = document.documentElement.hasAttribute("data-in-airflow");

  // Airflow keeps its switch in local storage, and a change there reaches every other page and frame as an event.
  function followTheme() {
    const chosen = isInAirflow ? localStorage.getItem("theme") : null;
    document.documentElement.style.colorScheme = ["light", "dark"].includes(chosen) ? chosen : "";
    document.dispatchEvent(new Event("themed"));
  }
  addEventListener("storage", (event) => event.key === "theme" && followTheme());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", followTheme);
  followTheme();

  // A plain link would open a second Airflow inside the frame, so the first one's router is given the address.
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a.to-airflow");
    if (!link || parent === window || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    parent.history.pushState(null, "", link.href);
    parent.dispatchEvent(new PopStateEvent("popstate"));
  });

  // A chart that was drawn on the server lists its values by their share of its width.
  const readings = new WeakMap();
  const tip = Object.assign(document.createElement("div"), { className: "tip" });
  document.addEventListener("pointermove", (event) => {
    const chart = event.target.closest("svg[data-readings]");
    if (!chart) return tip.remove();
    if (!readings.has(chart)) readings.set(chart, JSON.parse(chart.dataset.readings));
    const box = chart.getBoundingClientRect();
    const distance = ([share]) => Math.abs(box.left + share * box.width - event.clientX);
    const [, text] = readings.get(chart).reduce((best, each) => (distance(each) < distance(best) ? each : best));
    tip.textContent = text;
    document.body.append(tip);
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${event.clientY + 16}px`;
  });

  // Each part that is marked as live is replaced by the part of the same id. Without one, the page has become another.
  async function refresh() {
    const parts = [...document.querySelectorAll("[data-live]")];
    if (!parts.length || document.hidden) return;
    try {
      const reply = await fetch(location.href, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(30_000) });
      if (reply.status >= 500) throw new Error(reply.statusText);
      const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
      const replacements = parts.map((part) => fresh.getElementById(part.id));
      if (replacements.includes(null)) return location.reload();
      parts.forEach((part, index) => part.isEqualNode(replacements[index]) || part.replaceWith(replacements[index]));
      document.body.classList.remove("out-of-date");
      document.dispatchEvent(new Event("refreshed"));
    } catch {
      document.body.classList.add("out-of-date");
    }
  }
  setInterval(refresh, REFRESH_SECONDS * 1000);
  document.addEventListener("visibilitychange", refresh);
})();
