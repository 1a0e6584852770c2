import { html, number, shortened, svg } from "./dom.js";

const [WIDTH, HEIGHT, TOP, BOTTOM] = [240, 86, 8, 18];

// Each line is [x, y] points, with y from 0 to 1.
function plot(lines, { width = WIDTH, from, to, limit, label }) {
  const xs = lines[0].map(([x]) => x);
  const span = xs.at(-1) - xs[0] || 1;
  const y = (share) => HEIGHT - BOTTOM - share * (HEIGHT - TOP - BOTTOM);
  const points = (line) => line.map(([x, share]) => `${2 + ((x - xs[0]) / span) * (width - 4)},${y(share)}`);
  const rule = (share, kind) => svg("line", { x1: 0, x2: width, y1: y(share), y2: y(share), class: kind });
  return svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, class: "plot", role: "img", "aria-label": label },
    rule(0, "axis"),
    limit !== undefined && rule(limit, "limit"),
    lines.map((line, at) => svg("polyline", { points: points(line).join(" "), class: `series s${at}` })),
    svg("text", { x: 0, y: HEIGHT - 6, class: "quiet" }, from),
    svg("text", { x: width, y: HEIGHT - 6, class: "quiet", "text-anchor": "end" }, to));
}

export function burnPlots({ burn, limits }) {
  const last = burn.at(-1);
  const names = ["events", "depth", "tokens", "cost"].filter((name) => last[name] || limits[name]);
  return html("div", { class: "plots" }, names.map((name) => {
    const limit = limits[name] === null ? null : Number(limits[name]);
    const top = Math.max(last[name], limit ?? 0) || 1;
    const line = [[0, 0], ...burn.map((point) => [point.n, point[name] / top])];
    const caption = `${number(last[name])}${limit === null ? "" : ` of ${number(limit)}`}`;
    return html("figure", {},
      html("figcaption", {}, html("b", {}, name), ` ${caption}`),
      plot([line], { from: "root", to: `event ${number(last.n)}`, limit: limit === null ? undefined : limit / top, label: name }));
  }));
}

export function convergencePlot(laps) {
  const names = [...new Set(laps.flatMap((lap) => lap.changed))].slice(0, 4);
  if (!names.length) return null;
  const size = (lap, name) => (Object.hasOwn(lap.sizes, name) ? lap.sizes[name] : 0);
  const lines = names.map((name) => {
    const most = Math.max(...laps.map((lap) => size(lap, name)));
    return laps.map((lap, at) => [at, size(lap, name) / most]);
  });
  const ends = { from: `depth ${number(laps[0].depth)}`, to: `depth ${number(laps.at(-1).depth)}` };
  return html("figure", {},
    html("figcaption", {}, "Size of each lap's change, relative to the field's largest change: ",
      names.map((name, at) => html("span", { class: `key s${at}` }, shortened(name, 30)))),
    plot(lines, { ...ends, width: 2 * WIDTH, label: "change on each lap" }));
}
