// The nodes, the queue and the curves at one moment of a run.

const SLIDER_STEPS = 600;
const MOST_NODES_UNFOLDED = 150;
const CARDS_AT_A_TIME = 60;
const MOST_QUEUES_SHOWN = 20;
const RESOURCES = { cpu: "CPU", memory: "Mem" };

const stateOf = (node, time) => node.states.findLast(([since]) => since <= time)?.[1] ?? "";
const isOut = (state) => /Failed|Partitioned|NotReady/.test(state);
const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

class Timeline {
  constructor(data) {
    Object.assign(this, { data, run: new Run(data), time: 0, range: null });
    // A large run has its counts at some moments only, and a sample of its pods.
    this.isSampled = "moments" in data;
    const step = roundStep((data.end || 1) / SLIDER_STEPS, "seconds");
    this.moments = data.moments ?? [...Array.from({ length: Math.ceil(data.end / step) }, (_, index) => index * step), data.end];
    const changes = this.run.nodes.flatMap((node) => node.states.slice(1));
    const events = [0, data.end, ...data.played, ...changes.map(([time]) => time)];
    this.events = [...new Set(events.map((time) => this.snapped(time)))].sort((a, b) => a - b);
    this.plots = data.charts.map((chart) => this.plot(byId("curves").appendChild(make("figure", { className: "chart" })), chart));
    this.groups = this.makeGroups();
    this.stories = new Stories(this.run, this);
    this.listen();
    this.time = this.snapped(data.time);
    const owner = this.run.owners.get(data.owner?.join("/"));
    owner ? this.stories.tell(owner) : this.show();
  }

  listen() {
    Object.assign(byId("time"), { max: this.moments.length - 1, oninput: ({ target }) => this.goTo(this.moments[target.value]) });
    byId("earlier").onclick = () => this.goTo(this.events.findLast((time) => time < this.time) ?? 0);
    byId("later").onclick = () => this.goTo(this.events.find((time) => time > this.time) ?? this.data.end);
    byId("zoom-in").onclick = () => this.zoomBy(1 / 2);
    byId("zoom-out").onclick = () => this.zoomBy(2);
    byId("node-filter").oninput = () => this.show();
    for (const key of document.querySelectorAll(".of-pods")) key.hidden = this.isSampled;
    for (const anchor of document.querySelectorAll("a[data-owner]")) {
      anchor.onclick = (event) => {
        const owner = this.run.owners.get(ownerKey(anchor.dataset));
        if (anchor.dataset.time) this.goTo(+anchor.dataset.time);
        if (!owner) return;
        event.preventDefault();
        this.stories.open(owner);
      };
    }
  }

  plot(figure, chart) {
    const plot = new Plot(figure, chart, { height: 130, onZoom: (range) => this.zoom(range), onPick: (time) => this.goTo(time) });
    plot.range = this.range;
    return plot;
  }

  allPlots() {
    return [...this.plots, this.stories.plot].filter(Boolean);
  }

  zoom(range) {
    const { end } = this.data;
    const width = range ? Math.max(range[1] - range[0], Math.min(end, 1)) : end;
    const start = range ? clamp(range[0], 0, end - width) : 0;
    this.range = width < end ? [start, start + width] : null;
    for (const plot of this.allPlots()) plot.zoom(this.range);
  }

  zoomBy(factor) {
    const [start, stop] = this.range ?? [0, this.data.end];
    this.zoom([this.time - (factor * (stop - start)) / 2, this.time + (factor * (stop - start)) / 2]);
  }

  snapped(time) {
    return this.isSampled ? (this.moments.find((moment) => moment >= time) ?? this.data.end) : clamp(time, 0, this.data.end);
  }

  goTo(time) {
    this.time = this.snapped(time);
    if (this.range && (this.time < this.range[0] || this.time > this.range[1])) this.zoomBy(1);
    this.show();
  }

  makeGroups() {
    const groups = [...Map.groupBy(this.run.nodes, placeOf)].sort(([a], [b]) => NATURALLY.compare(a, b));
    return groups.map(([name, nodes]) => {
      const group = { name, nodes, most: CARDS_AT_A_TIME, head: make("span"), cards: make("div", { className: "cards" }) };
      const open = this.run.nodes.length <= MOST_NODES_UNFOLDED || groups.length === 1;
      group.box = make("details", { className: "group", open }, make("summary", {}, group.head), group.cards);
      group.box.ontoggle = () => this.showGroup(group);
      // Small groups stand side by side.
      group.box.style.flexBasis = open ? `${Math.max(nodes.length, 2) * 11}rem` : "100%";
      byId("nodes").append(group.box);
      return group;
    });
  }

  show() {
    const { time, data } = this;
    this.moment = lastUpTo(this.moments, time);
    this.slice = Math.max(lastUpTo(data.slices, time), 0);
    this.present = Map.groupBy(this.run.pods, (pod) => {
      const state = podState(pod, time);
      return state === "pending" ? "" : state && pod.node;
    });
    byId("clock").value = byId("time").ariaValueText = duration(time);
    byId("time").value = this.moment;
    for (const plot of this.allPlots()) plot.point(time);
    for (const group of this.groups) this.showGroup(group);
    this.showQueue();
    byId("method").textContent = this.method();
  }

  method() {
    const { slices, end, allPods, allNodes } = this.data;
    const { pods, nodes } = this.run;
    return [
      `A node's shares are means from ${duration(slices[this.slice] ?? 0)} to ${duration(slices[this.slice + 1] ?? end)}.`,
      "A group shows the mean of its nodes. Curves with many changes are thinned, so a value on them may be a neighbour's.",
      this.isSampled && `Counts are of all ${number(allPods)} pods. Stories and lists are of ${number(pods.length)}: each owner's that came to harm or waited longest.`,
      allNodes > nodes.length && `Only the first ${number(nodes.length)} of ${number(allNodes)} nodes are shown.`,
    ].filter(Boolean).join(" ");
  }

  podCount(node) {
    return this.isSampled ? this.data.counts[node.index * this.moments.length + this.moment] : (this.present.get(node.name)?.length ?? 0);
  }

  shares(nodes) {
    const { load, slices } = this.data;
    const parts = Object.entries(RESOURCES).map(([resource, label]) => {
      const kinds = ["requested", "used"];
      const percents = kinds.map((kind) =>
        Math.round(sum(nodes, (node) => load[`${resource}_${kind}`][node.index * slices.length + this.slice] ?? 0) / nodes.length));
      const fills = kinds.map((className, index) => make("i", { className, style: `width:${percents[index]}%` }));
      return [make("span", {}, label), make("span", { className: "bar" }, fills), make("span", {}, `${percents.join(" / ")}%`)];
    });
    return make("span", { className: "shares", title: "Requested / used" }, parts);
  }

  showGroup(group) {
    const wanted = byId("node-filter").value.trim().toLowerCase();
    const states = new Map(group.nodes.map((node) => [node, stateOf(node, this.time)]));
    const matches = (node) => !wanted || `${node.name} ${states.get(node)} ${group.name}`.toLowerCase().includes(wanted);
    const nodes = group.nodes.filter((node) => states.get(node) && matches(node));
    group.box.hidden = !nodes.length;
    if (!nodes.length) return;
    const out = nodes.filter((node) => isOut(states.get(node)));
    group.head.replaceChildren(
      make("b", {}, group.name),
      make("span", { className: "faint" }, `${plural(nodes.length, "node")}, ${plural(sum(nodes, (node) => this.podCount(node)), "pod")}`),
      out.length ? make("span", { className: "state" }, make("span", { className: "sign bad" }, "✕"), `${number(out.length)} down`) : "",
      nodes.length > 6 || !group.box.open ? this.shares(nodes) : "",
    );
    if (wanted && nodes.length <= CARDS_AT_A_TIME) group.box.open = true;
    if (!group.box.open) return group.cards.replaceChildren();
    const shown = nodes.length > group.most ? [...new Set([...out, ...nodes])].slice(0, group.most) : nodes;
    const more = () => {
      group.most += CARDS_AT_A_TIME;
      this.showGroup(group);
      group.cards.children[shown.length].focus();
    };
    group.cards.replaceChildren(
      ...shown.map((node) => this.card(node, states.get(node))),
      shown.length < nodes.length ? make("button", { onclick: more }, `More of ${number(nodes.length)}`) : "",
    );
  }

  card(node, state) {
    const { picked } = this.stories;
    const isPicked = (pod) => picked && ("created" in picked ? pod === picked : ownerKey(pod) === ownerKey(picked));
    const pods = (this.isSampled ? [] : (this.present.get(node.name) ?? [])).map((pod) => make("i", {
      className: `pod ${podState(pod, this.time)}${isPicked(pod) ? " picked" : ""}`,
      title: `${pod.name}, ${podState(pod, this.time)}`,
      onclick: (event) => {
        event.stopPropagation();
        this.stories.open(pod);
      },
    }));
    const className = `node${isOut(state) ? " out" : state.includes("SchedulingDisabled") ? " cordoned" : ""}`;
    const words = state.replace(/,Ready/, ", still Ready").replace(/^Ready,/, "").replace(/,(?! )/g, ", ");
    return make(
      "button",
      { className, title: node.name, onclick: () => this.stories.open(node) },
      make("b", {}, node.name),
      className !== "node" && make("span", { className: "state" }, words),
      this.shares([node]),
      make("span", { className: "pods" }, pods, make("small", {}, plural(this.podCount(node), "pod"))),
    );
  }

  showQueue() {
    const { run, stories, time } = this;
    const waiting = Map.groupBy(this.present.get("") ?? [], ownerKey);
    const queues = this.isSampled
      ? this.data.queues.map(({ owner, counts }) => ({ key: owner?.join("/"), name: owner?.[1], count: counts[this.moment] }))
      : [...waiting].map(([key, pods]) => ({ key, count: pods.length }));
    const longest = queues.filter(({ count }) => count).sort((a, b) => !a.key - !b.key || b.count - a.count);
    const items = longest.slice(0, MOST_QUEUES_SHOWN).map(({ key, name, count }) => {
      const [owner, pod] = [run.owners.get(key), waiting.get(key)?.[0]];
      return make(
        "li",
        {},
        make("b", {}, number(count)),
        " of ",
        stories.linkTo(owner ? run.ownerName(owner) : (name ?? "other owners"), owner),
        pod && make("small", {}, stories.linkTo(pod.name, pod), ` has waited ${duration(time - pod.created)}. ${run.whyPending(pod, time)}`),
      );
    });
    const [total, rest] = [longest, longest.slice(MOST_QUEUES_SHOWN)].map((some) => sum(some, ({ count }) => count));
    byId("queue-title").textContent = `Queue: ${total ? plural(total, "pod") : "empty"}`;
    byId("queue").replaceChildren(make("ul", {}, items, rest > 0 && make("li", {}, `and ${number(rest)} more`)));
  }
}
