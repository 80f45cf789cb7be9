// Where each photo is, and which photos carry a label, after the user's steps.
// A row is a photo's number. Rows are in the order shown: doubtful first, with bursts together.

const ROWS = PAGE.files.map((_, row) => row);
// Why a photo is where it is. All but a guess are exported.
const GUESS = 0, EARLIER = 1, DECIDED = 2, EXAMPLE = 3;
const UNDECIDED = -1;

/** A look-up from a row to all the rows with the same key. */
function sharing(keys) {
  const rows = [];
  keys.forEach((key, row) => (rows[key] ??= []).push(row));
  return row => rows[keys[row]];
}
const sceneOf = sharing(PAGE.scenes);
const copiesOf = sharing(PAGE.pictures);
const withCopies = rows => unique(rows.map(copiesOf)).flat();

/** What each kind of step does to the groups, and to the group that the user gave each row. */
const STEPS = {
  add({ groups }, name) {
    groups.push({ id: groups.length, name, into: null });
  },
  name({ groups }, id, name) {
    groups[id].name = name;
  },
  merge({ groups }, id, into) {
    groups[into].name ??= groups[id].name;
    groups[into].isMerged = true;
    for (const group of groups) if (group.id === id || group.into === id) group.into = into;
  },
  place({ chosen }, id, gaps) {
    let row = 0;
    for (const gap of gaps) chosen[row += gap] = id;
  },
};

/** Copies go along, since they can have only one label. Gaps take less storage than rows. */
function placing(rows, id) {
  const sorted = Int32Array.from(withCopies(rows)).sort();
  return ["place", id, Array.from(sorted, (row, at) => row - (sorted[at - 1] ?? 0))];
}

function stateAfter(steps) {
  const groups = PAGE.groups.map((name, id) => ({ id, name: id < PAGE.known ? name : null, into: null }));
  const made = { groups, chosen: new Int32Array(ROWS.length).fill(UNDECIDED) };
  for (const [kind, ...values] of steps) STEPS[kind](made, ...values);

  made.now = id => groups[groups[id].into ?? id];
  made.groupOf = new Int32Array(ROWS.length);
  made.reasons = new Uint8Array(ROWS.length);
  for (const group of groups) group.rows = [];
  for (const row of PAGE.labelled) made.reasons[row] = EARLIER;
  for (const row of ROWS) {
    const isDecided = made.chosen[row] !== UNDECIDED;
    const group = made.now(isDecided ? made.chosen[row] : PAGE.homes[row]);
    made.groupOf[row] = group.id;
    group.rows.push(row);
    if (isDecided) made.reasons[row] = DECIDED;
  }
  holdSplitBursts(made);
  addExamples(made);
  made.shown = groups.filter(group => group.into === null && (group.rows.length || group.id < PAGE.groups.length));
  return made;
}

/** The next run keeps a burst together, unless the frames that were left behind have labels too. */
function holdSplitBursts({ now, groupOf, reasons }) {
  const moved = ROWS.filter(row => groupOf[row] !== now(PAGE.homes[row]).id);
  for (const frames of new Set(moved.map(sceneOf))) {
    const left = new Set(frames.map(row => now(PAGE.homes[row]).id).filter((id, at) => id !== groupOf[frames[at]]));
    for (const row of frames) if (reasons[row] === GUESS && left.has(groupOf[row])) reasons[row] = EXAMPLE;
  }
}

/** Only labels reach the next run, so a group that the user has acted on needs a few of its own. */
function addExamples({ groups, now, groupOf, reasons }) {
  const stayed = PAGE.groups.map(() => []), isUsed = [];
  for (const row of ROWS) {
    if (groupOf[row] === now(PAGE.homes[row]).id) stayed[PAGE.homes[row]].push(row);
    if (reasons[row] !== GUESS) isUsed[groupOf[row]] = true;
  }
  stayed.forEach((rows, home) => {
    const group = now(home), labelled = rows.filter(row => reasons[row] !== GUESS);
    const isNeeded = home < PAGE.known
      ? group.name !== PAGE.groups[home] && !labelled.length
      : group.name !== null || group.isMerged || isUsed[group.id];
    if (!isNeeded) return;
    const scenes = new Set(labelled.map(row => PAGE.scenes[row]));
    const wanted = Math.max(0, PAGE.typical[home].length - scenes.size);
    const examples = typicalAmong(rows.filter(row => !scenes.has(PAGE.scenes[row])), PAGE.typical[home], wanted);
    for (const row of withCopies(examples)) reasons[row] = EXAMPLE;
  });
}

/** Up to `count` of the rows, each of another scene: the preferred ones, and then the surest. */
function typicalAmong(rows, preferred, count) {
  const byScene = new Map();
  const consider = row => byScene.size < count && !byScene.has(PAGE.scenes[row]) && byScene.set(PAGE.scenes[row], row);
  preferred.filter(row => rows.includes(row)).forEach(consider);
  for (let at = rows.length - 1; at >= 0 && byScene.size < count; at--) consider(rows[at]);
  return [...byScene.values()];
}

let state = stateAfter([]);

const groupAt = row => state.groups[state.groupOf[row]];
const titleOf = group => group.name ?? PAGE.groups[group.id] ?? `your group ${group.id - PAGE.groups.length + 1}`;
const isDoubtful = row => state.reasons[row] === GUESS && PAGE.confidences[row] < PAGE.sure;
const burstAt = row => sceneOf(row).filter(frame => state.groupOf[frame] === state.groupOf[row]);
const suggestionsFor = group => group.name === null ? PAGE.suggestions[group.id] ?? [] : [];

function typicalOf(group, count) {
  return typicalAmong(group.rows, PAGE.typical[group.id] ?? [], count);
}
