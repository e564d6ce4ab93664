// Damage maps, change maps and registrations, each over its scene and beside its event's evidence.

import { address, api } from "../api.js";
import { empty, facts, h, heading, icon, load, notice, toast } from "../dom.js";
import { count, distance, moment, number, words } from "../format.js";
import { card, grid, skeleton } from "../grid.js";
import { sceneViewer } from "../scene.js";
import { table } from "../table.js";

const KINDS = { damage: "Damage", change: "Change", match: "Registration" };
const SEVERITY = { 0: "none or minor", 1: "moderate", 2: "severe" };
const MAPS_ON_A_PAGE = 100;
const CARDS_ON_A_PAGE = 24;

const link = ({ id }) => address("/maps", { id });

export const render = (query) => (query.id ? oneMap(query.id) : allMaps(query));

async function allMaps({ event, offset = 0 }) {
  const { maps, total } = await api("maps", { event, offset, limit: MAPS_ON_A_PAGE });
  const title = heading(event ? `Maps of ${event}` : "Maps", "What models made of the scenes.");
  if (!total) return [title, empty("layers", "Nothing has been mapped", "Map a pair with ", h("code", "groundlink damage predict"), ".")];
  const rows = maps.map((map) => ({
    Scene: h("a", { href: link(map) }, map.asset ?? map.id), Kind: KINDS[map.kind] + (map.latest ? "" : ", earlier"),
    Event: map.event ?? "Unassigned", Method: map.method ?? "", Buildings: map.buildings ?? "", Made: moment(map.created_at),
  }));
  const next = Number(offset) + MAPS_ON_A_PAGE;
  return [title, table(rows, ["Scene", "Kind", "Event", "Method", "Buildings", "Made"]),
    next < total && h("a.button.more", { href: address("/maps", { event, offset: next }) }, `Earlier maps, of ${number(total)}`)];
}

async function oneMap(id) {
  const map = await api("map", { id });
  const beside = h("div");
  load(beside, () => evidence(map), skeleton(4));
  const about = [map.event ?? "Unassigned", `${number(map.width)} × ${number(map.height)} pixels`, map.lon == null && "no coordinates"];
  return [
    heading(map.asset ?? map.id, about.filter(Boolean).join(" · "),
      h("a.button.ghost", { href: "/maps" }, "All maps"),
      h("a.button", { href: address("/api/map-file", { id: map.id }), download: true }, icon("download"), "GeoTIFF")),
    h(".beside",
      h("div", layers(map), await sceneViewer(map), h(".stack", legend(map), origin(map))),
      h("section.ground", h("h3", "Ground evidence"), beside)),
  ];
}

const layers = (map) => map.layers.length > 1 && h(".tabbar", h(".tabs", map.layers.map((layer) =>
  h("a", { href: link(layer), title: moment(layer.created_at), "aria-current": layer.id === map.id && "true" },
    [KINDS[layer.kind], layer.method, !layer.latest && "earlier"].filter(Boolean).join(" · ")))));

const legend = (map) => map.legend.length > 0 && h(".row.classes", map.legend.map(({ name, colour, buildings }) =>
  h("span", h("i", { style: { background: colour } }), name, buildings != null && h("b", number(buildings)))),
  map.ungraded > 0 && h("span", { title: "The images show too little of these footprints." }, "no class", h("b", number(map.ungraded))));

const measures = (scores) => Object.entries(scores).filter(([, value]) => ["number", "boolean"].includes(typeof value))
  .map(([name, value]) => `${words(name)} ${typeof value === "number" ? Number(value.toFixed(3)) : value}`).join(" · ");

function origin(map) {
  const severities = map.groups.map(({ severity, groups }) => `${count(groups, "group")} ${SEVERITY[severity]}`).join(", ");
  const unseen = map.models.length > 0 && !map.trained_on.includes(map.event);
  const run = (id) => h("a", { href: address("/runs", { run: id }) }, id);
  return [
    map.cautions?.map((caution) => notice("warning", caution)),
    h("section.box.stack",
      h("p.soft", "Model-labelled: nobody has checked this map.",
        unseen && " The model is not known to have been trained on this event, and may do worse here than its scores suggest."),
      facts([["Severity", severities], ["Made", moment(map.created_at)], ["Scores", measures(map.scores)],
        ["Run", !map.models.length && [run(map.run), ` (${map.method})`]],
        ...map.models.flatMap((model) => [
          ["Model", [run(model.run), ` (${model.network}, ${model.size})`]],
          ["Trained on", model.events.join(", ") || "Not recorded"],
          ["Its scores", measures(model.scores) || "Not recorded"]])])),
  ];
}

async function evidence(map) {
  const read = (offset) => api("map-evidence", { id: map.id, offset, limit: CARDS_ON_A_PAGE });
  const first = await read(0);
  const search = map.asset && h("a.button.more", { href: address("/search", { id: map.asset }) }, icon("search"), "Search all evidence with this scene");
  if (!first.total) {
    return [h("p.soft", map.event ? "No ground evidence is filed under this event yet." : "This scene is filed under no event."), search];
  }
  const cards = (page) => page.evidence.map((item) => card(item, { lines: [
    h(".title", h("strong", { title: item.id }, item.id)),
    first.near && h("p", item.distance_km == null ? "Position unknown" : `${distance(item.distance_km)} from the centre`)] }));
  const element = grid(cards(first));
  const more = h("button.more", { hidden: first.total <= CARDS_ON_A_PAGE, onclick: readOn }, `Show more of ${number(first.total)}`);
  async function readOn() {
    more.disabled = true;
    await read(element.childElementCount).then((page) => element.append(...cards(page)), (error) => toast(error.message));
    Object.assign(more, { disabled: false, hidden: element.childElementCount >= first.total });
  }
  const order = first.near ? "What has a position comes nearest first. " : "The scene has no position to measure from. ";
  return [h("p.caveat", icon("map-pin"), h("span", h("strong", "Same event, not same street. "), order, "None of it need show the ground in this scene.")),
    element, more, search];
}
