// Draws the metrics of reports/curves.py with BokehJS. Bokeh is given numbers only: names are set as the page's text.
"use strict";
(() => {
  const [DOTS_UP_TO, THICK_UP_TO] = [40, 200]; // steps
  const hasMouse = matchMedia("(hover: hover)").matches;

  const element = (tag, properties = {}) => Object.assign(document.createElement(tag), properties);
  const asText = (value) => (Number.isInteger(value) ? value : Number(value.toPrecision(6))).toString();

  // A canvas cannot read the style sheet's colours by itself.
  function colour(name) {
    const probe = document.body.appendChild(element("span", { style: `color: var(--${name})` }));
    const found = getComputedStyle(probe).color;
    probe.remove();
    return found;
  }

  // Returns the columns of the run's line, of the band, and of the readings at every step that either has.
  function columns(name, run, band) {
    const line = { step: [], value: [] };
    const range = { step: [], low: [], high: [] };
    const readings = new Map();
    band.low[name]?.forEach((low, index) => {
      if (low === null) return;
      const [step, high] = [band.steps[index], band.high[name][index]];
      range.step.push(step);
      range.low.push(low);
      range.high.push(high);
      readings.set(step, { at: (low + high) / 2, value: "none", band: `${asText(low)} to ${asText(high)}` });
    });
    let notFinite = "";
    run.values[name]?.forEach((value, index) => {
      if (value === null) return;
      const [step, isFinite] = [run.steps[index], typeof value === "number"];
      if (!isFinite) notFinite ||= `It is ${value} at step ${step}. The line has a gap wherever it is not finite.`;
      line.step.push(step);
      line.value.push(isFinite ? value : NaN);
      const known = readings.get(step) ?? { at: NaN, band: "none" };
      readings.set(step, { ...known, ...(isFinite ? { at: value, value: asText(value) } : { value }) });
    });
    const step = [...readings.keys()].sort((one, other) => one - other);
    const column = (key) => step.map((each) => readings.get(each)[key]);
    return { line, range, notFinite, hover: { step, at: column("at"), value: column("value"), band: column("band") } };
  }

  class Chart {
    constructor(name, title, isCompact) {
      this.name = name;
      this.card = element("div", { className: isCompact ? "" : "card" });
      this.card.dataset.metric = name;
      const heading = element("div", { className: "spread" });
      heading.append(element("h3", { textContent: title ?? name }));
      if (title && !isCompact) heading.append(element("small", { className: "muted", textContent: name }));
      this.place = element("div", { className: isCompact ? "canvas compact" : "canvas" });
      this.note = element("small", { className: "warning" });
      this.card.append(heading, this.place, this.note);
    }

    draw(run, band) {
      const plot = Bokeh.Plotting.figure({
        sizing_mode: "stretch_both",
        tools: [],
        toolbar_location: null,
        background_fill_color: null,
        border_fill_color: null,
        outline_line_color: null,
        x_range: new Bokeh.DataRange1d({ range_padding: 0.02 }),
      });
      const found = columns(this.name, run, band);
      const source = (key) => new Bokeh.ColumnDataSource({ data: found[key] });
      this.plot = plot;
      this.sources = { line: source("line"), range: source("range"), hover: source("hover") };
      const { line, range, hover } = this.sources;
      const [x, value, low, high] = ["step", "value", "low", "high"].map((field) => ({ field }));
      this.area = plot.varea({ x, y1: low, y2: high, source: range, fill_alpha: 0.3 }).glyph;
      this.edges = [low, high].map((y) => plot.line({ x, y, source: range, line_alpha: 0.25 }).glyph);
      this.line = plot.line({ x, y: value, source: line, line_join: "round" }).glyph;
      this.dots = plot.scatter({ x, y: value, source: line, size: 4, line_color: null });
      const unseen = plot.line({ x, y: { field: "at" }, source: hover, line_alpha: 0 });
      const tooltips = [["step", "@step{0}"], ["this run", "@value"], ...(band.nights ? [["baseline", "@band"]] : [])];
      const reading = { mode: "vline", line_policy: "nearest", limit: 1, attachment: "below" };
      plot.add_tools(new Bokeh.HoverTool({ renderers: [unseen], tooltips, ...reading }));
      plot.add_tools(new Bokeh.CrosshairTool({ dimensions: "height", line_color: "gray", line_alpha: 0.6 }));
      if (hasMouse) plot.add_tools(new Bokeh.BoxZoomTool({ dimensions: "both" })); // a finger must still scroll
      this.place.addEventListener("dblclick", () => plot.reset.emit());
      for (const axis of [...plot.below, ...plot.left]) {
        axis.setv({ axis_line_color: null, major_tick_line_color: null, minor_tick_line_color: null });
        axis.setv({ major_label_text_font: "system-ui", major_label_text_font_size: "11px", major_tick_out: 0 });
        axis.ticker.desired_num_ticks = 5;
      }
      plot.below[0].ticker.min_interval = 1;
      this.update(run, band);
      this.paint();
      Bokeh.Plotting.show(plot, this.place);
    }

    update(run, band) {
      if (!this.plot) return;
      const found = columns(this.name, run, band);
      for (const [key, source] of Object.entries(this.sources)) source.data = found[key];
      this.dots.visible = found.line.step.length <= DOTS_UP_TO;
      this.line.line_width = found.hover.step.length <= THICK_UP_TO ? 2 : 1; // a long, noisy line would hide the band
      this.note.textContent = found.notFinite;
    }

    paint() {
      if (!this.plot) return;
      const [blue, muted, edge] = ["blue", "muted", "edge"].map(colour);
      this.line.line_color = this.dots.glyph.fill_color = blue;
      this.area.fill_color = muted;
      for (const line of this.edges) line.line_color = muted;
      for (const axis of [...this.plot.below, ...this.plot.left]) axis.major_label_text_color = muted;
      for (const grid of this.plot.center) {
        if (grid instanceof Bokeh.Grid) grid.grid_line_color = grid.dimension ? edge : null;
      }
    }
  }

  function showCurves(section) {
    const read = (part) => JSON.parse(section.querySelector(`script.${part}`).textContent);
    const [search, grid] = [section.querySelector("input"), section.querySelector(".charts")];
    let run = read("run");
    const [band, main, charts] = [read("band"), new Map(run.main), new Map()];

    // Of a hundred charts, only those that come into view are drawn.
    const inView = new IntersectionObserver((entries) => {
      for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
        inView.unobserve(target);
        charts.get(target.dataset.metric).draw(run, band);
      }
    }, { rootMargin: "600px" });

    function chartOf(name) {
      if (!charts.has(name)) {
        charts.set(name, new Chart(name, main.get(name), !search));
        grid.append(charts.get(name).card);
        inView.observe(charts.get(name).card);
      }
      return charts.get(name);
    }

    function choose() {
      const names = Object.keys(run.values).sort();
      const words = (search?.value ?? "").toLowerCase().split(/[\s,]+/).filter(Boolean);
      const matches = (name) => words.some((word) => word === "*" || name.toLowerCase().includes(word));
      const chosen = words.length ? names.filter(matches) : [...main.keys()].filter((name) => names.includes(name));
      chosen.forEach((name, place) => (chartOf(name).card.style.order = place));
      for (const [name, chart] of charts) chart.card.hidden = !chosen.includes(name);
      if (!search) return;
      section.querySelector(".none-chosen").hidden = chosen.length > 0 || !names.length;
      if (search.list.options.length !== names.length) {
        search.list.replaceChildren(...names.map((value) => element("option", { value })));
        search.placeholder = `Search ${names.length} metrics, or * for all`;
      }
    }

    let typing;
    search?.addEventListener("input", () => {
      clearTimeout(typing);
      typing = setTimeout(choose, 200);
    });
    document.addEventListener("themed", () => charts.forEach((chart) => chart.paint()));
    let drawn = section.querySelector("script.run");
    document.addEventListener("refreshed", () => {
      if (drawn.isConnected) return;
      [drawn, run] = [section.querySelector("script.run"), read("run")];
      charts.forEach((chart) => chart.update(run, band));
      choose();
    });
    choose();
  }

  addEventListener("DOMContentLoaded", () => {
    Bokeh.set_log_level("error");
    document.querySelectorAll("section.curves").forEach(showCurves);
  });
})();
