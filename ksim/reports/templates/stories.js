// The story of a workload, a pod or a node, from the rows that timeline.py keeps.

const MOST_PODS_LISTED = 300;
const MOST_STEPS = 200;
const MOST_MATCHES = 12;
const PODS_OWN_STEPS = ["SuccessfulCreate", "SuccessfulDelete", "Killing"];

function unpack(columns) {
  const rows = [];
  for (const [name, column] of Object.entries(columns)) {
    (column.codes ?? column).forEach((value, index) => {
      (rows[index] ??= {})[name] = column.codes ? (column.texts[value] ?? null) : value;
    });
  }
  return rows;
}

const ownerKey = (row) => `${row.namespace}/${row.owner}`;
const podKey = (row) => `${row.namespace}/${row.name}`;
const reached = (moment, time) => moment !== null && moment <= time;
/** Leave out what the scheduler adds about claims and preemption. */
const gist = (message) => message.replace(/\. (no new claims to deallocate|preemption: ).*/s, ".");

function podState(pod, time) {
  if (time < pod.created || reached(pod.ended, time)) return null;
  if (!reached(pod.scheduled, time)) return "pending";
  if (reached(pod.terminating, time)) return "terminating";
  return reached(pod.started, time) ? "running" : "starting";
}

/** The rows of a run, and the ways from one to another. */
class Run {
  constructor(data) {
    this.pods = unpack(data.pods);
    this.owners = new Map(unpack(data.owners).map((owner) => [ownerKey(owner), owner]));
    this.nodes = unpack(data.nodes).map((node, index) => ({ ...node, index, states: JSON.parse(node.states) }));
    this.replicas = Map.groupBy(unpack(data.replicas), ownerKey);
    this.podsByOwner = Map.groupBy(this.pods, ownerKey);
    this.podsByName = Map.groupBy(this.pods, podKey);
    this.podsByNode = Map.groupBy(this.pods, (pod) => pod.node);
    this.victims = Map.groupBy(this.pods, (pod) => pod.preempted_by);
    const events = unpack(data.events);
    this.eventsByOwner = Map.groupBy(events, ownerKey);
    this.eventsByPod = Map.groupBy(events.filter((event) => event.kind === "Pod"), podKey);
    this.hasNamespaces = new Set([...this.owners.values()].map((owner) => owner.namespace)).size > 1;
  }

  ownerName({ namespace, owner }) {
    return this.hasNamespaces ? `${owner} in ${namespace}` : owner;
  }

  /** A StatefulSet's pods share a name. In the instant that one follows another, only the new one can be refused. */
  podOf(event) {
    const alike = this.podsByName.get(podKey(event)) ?? [];
    const there = alike.filter((pod) => pod.created <= event.time && (pod.ended ?? Infinity) >= event.time);
    return there.at(event.reason === "FailedScheduling" ? -1 : 0);
  }

  eventsOf(pod) {
    return (this.eventsByPod.get(podKey(pod)) ?? []).filter((event) => this.podOf(event) === pod);
  }

  whyPending(pod, time) {
    const refusals = this.eventsOf(pod).filter((event) => event.reason === "FailedScheduling" && event.time <= time);
    const latest = refusals.findLast((event) => event.last_time >= time) ?? refusals.at(-1);
    return latest ? gist(latest.message) : "The scheduler had not refused it.";
  }
}

/** Tells the story of what was picked. `timeline` moves when a time in it is clicked. */
class Stories {
  constructor(run, timeline) {
    Object.assign(this, { run, timeline, picked: null, plot: null });
    byId("pick").oninput = () => this.search();
    byId("pick").onkeydown = ({ key }) => {
      if (key === "Enter") byId("matches").querySelector("button")?.click();
    };
    byId("story").append(make("p", { className: "faint" }, "Find one here, or pick one in the nodes or the queue."));
  }

  search() {
    const [words, { run }] = [byId("pick").value.toLowerCase().split(/\s+/).filter(Boolean), this];
    const names = [
      ...[...run.owners.values()].map((owner) => [run.ownerName(owner), owner]),
      ...run.nodes.map((node) => [`Node/${node.name}`, node]),
      ...run.pods.map((pod) => [`Pod/${podKey(pod)}`, pod]),
    ];
    const found = words.length ? names.filter(([name]) => words.every((word) => name.toLowerCase().includes(word))) : [];
    const rest = found.length - MOST_MATCHES;
    const note = rest > 0 ? `and ${number(rest)} more` : words.length && !found.length ? "Nothing here has that name." : "";
    byId("matches").replaceChildren(
      ...found.slice(0, MOST_MATCHES).map(([name, thing]) => make("button", { onclick: () => this.open(thing) }, name)),
      make("span", { className: "faint" }, note),
    );
  }

  open(thing) {
    this.tell(thing);
    byId("story-title").focus({ preventScroll: true });
    byId("story").parentElement.scrollIntoView({ block: "nearest" });
  }

  tell(thing) {
    if (this.plot) Plotly.purge(this.plot.area);
    [this.picked, this.plot] = [thing, null];
    const [title, ...parts] = thing.states ? this.ofNode(thing) : "created" in thing ? this.ofPod(thing) : this.ofOwner(thing);
    byId("story-title").textContent = title;
    byId("story").replaceChildren(...parts);
    this.timeline.show();
  }

  linkTo(name, thing) {
    return thing ? link(name, () => this.open(thing)) : name;
  }

  /** Each step is a time and then its words. */
  steps(steps, total = steps.length) {
    const items = steps.sort((a, b) => a[0] - b[0]).slice(0, MOST_STEPS).map(([time, ...words]) =>
      make("li", {}, link(duration(time), () => this.timeline.goTo(time)), make("span", {}, words)));
    const rest = total - items.length;
    return make("ol", { className: "steps" }, items, rest > 0 && make("li", {}, "…", make("span", {}, `and ${number(rest)} more`)));
  }

  eventStep(event, ...subject) {
    const repeats = event.count > 1 ? ` (${number(event.count)} times, until ${duration(event.last_time)})` : "";
    return [event.time, make("b", {}, event.reason), " ", ...subject, event.message + repeats];
  }

  podTable(pods) {
    const telling = pods.toSorted((a, b) => !!b.preempted_by - !!a.preempted_by || b.pending_seconds - a.pending_seconds);
    const rows = (pods.length > MOST_PODS_LISTED ? telling.slice(0, MOST_PODS_LISTED) : pods).map((pod) => [
      this.linkTo(pod.name, pod), duration(pod.created), duration(pod.pending_seconds), pod.reason ?? pod.phase, pod.node ?? "",
    ]);
    const cut = `The ${MOST_PODS_LISTED} that were preempted or waited longest. Find others by name.`;
    const table = rows.length > 0 && tableOf(["Pod", "Created", "Waited", "End", "Node"], rows, [1, 2]);
    return make("div", {}, table, rows.length < pods.length && make("p", { className: "faint" }, cut));
  }

  replicaChart(rows) {
    const { end, marks } = this.timeline.data;
    const line = (name, column, colour) => ({
      name, colour, dashed: colour > 0,
      x: [...rows.map((row) => row.time), end],
      y: [...rows, rows.at(-1)].map((row) => row[column]),
    });
    const lines = [line("Serving", "serving", 0), line("Desired", "desired", 1)];
    const figure = make("figure", { className: "chart" });
    this.plot = this.timeline.plot(figure, { title: "Replicas", note: "", unit: "number", lines, rows: [], end, marks });
    return figure;
  }

  ofOwner(owner) {
    const [{ run }, key] = [this, ownerKey(owner)];
    const facts = [`It had ${plural(owner.pods ?? 0, "pod")}.`];
    if (owner.longest) facts.push(`The longest wait for a node was ${duration(owner.longest)}.`);
    if (owner.preempted) facts.push(`${plural(owner.preempted, "pod")} had to make room for others.`);
    // Its pods' like events of one moment are told once.
    const events = (run.eventsByOwner.get(key) ?? []).filter((event) => !PODS_OWN_STEPS.includes(event.reason));
    const alike = Map.groupBy(events, (event) => `${event.time} ${event.reason} ${event.kind === "Pod" || event.message}`);
    const steps = [...alike.values()].slice(0, MOST_STEPS).map(([event, ...rest]) => {
      const subject = [this.linkTo(event.name, run.podOf(event)), rest.length ? ` and ${number(rest.length)} more: ` : ": "];
      return this.eventStep({ ...event, message: gist(event.message) }, ...(event.kind === "Pod" ? subject : []));
    });
    const replicas = run.replicas.has(key) && this.replicaChart(run.replicas.get(key));
    const columns = make("div", { className: "columns" }, replicas, steps.length > 0 && this.steps(steps, alike.size));
    return [run.ownerName(owner), make("p", {}, facts.join(" ")), columns, this.podTable(run.podsByOwner.get(key) ?? [])];
  }

  ofPod(pod) {
    const { run } = this;
    const node = this.linkTo(pod.node, run.nodes.find(({ name }) => name === pod.node));
    const preemptor = run.podsByName.get(pod.preempted_by)?.findLast(({ created }) => created <= (pod.terminating ?? Infinity));
    const why = [pod.reason ? `: ${pod.reason}` : "", ...(pod.preempted_by ? [" by ", this.linkTo(pod.preempted_by, preemptor)] : [])];
    const steps = [
      [pod.created, "Created."],
      ...run.eventsOf(pod).map((event) => this.eventStep(event)),
      ...(run.victims.get(podKey(pod)) ?? []).map((victim) => [victim.terminating, "Preempted ", this.linkTo(victim.name, victim), "."]),
      [pod.scheduled, "Bound to ", node, pod.pending_seconds ? `, after waiting ${duration(pod.pending_seconds)}.` : "."],
      [pod.started, "Started."],
      [pod.ready, "Ready."],
      [pod.terminating, "Told to stop", ...why, "."],
      [pod.ended, "Ended", ...(pod.terminating === null ? why : []), "."],
      [pod.ended === null ? this.timeline.data.end : null, `${pod.phase} at the end of the run.`],
    ];
    const facts = [
      `, with priority ${number(pod.priority)}. It requests ${number(pod.cpu_request)} CPU and ${inUnit(pod.memory_request, "bytes")}.`,
      pod.restarts > 0 && ` It had ${plural(pod.restarts, "restart")} and ${plural(pod.oom_kills, "OOM kill")}.`,
    ];
    const owner = this.linkTo(run.ownerName(pod), run.owners.get(ownerKey(pod)));
    return [`Pod/${podKey(pod)}`, make("p", {}, "Of ", owner, facts), this.steps(steps.filter(([time]) => time !== null))];
  }

  ofNode(node) {
    const steps = [
      ...node.states.map(([time, state]) => [time, `${state || "Removed"}.`]),
      ...(this.run.eventsByOwner.get(`/Node/${node.name}`) ?? []).map((event) => this.eventStep(event)),
    ];
    const pods = this.podTable(this.run.podsByNode.get(node.name) ?? []);
    return [`Node/${node.name}`, make("p", {}, placeOf(node)), this.steps(steps), pods];
  }
}

const placeOf = ({ zone, pool }) => [zone && `Zone ${zone}`, pool && `Pool ${pool}`].filter(Boolean).join(" · ") || "No zone or pool";
