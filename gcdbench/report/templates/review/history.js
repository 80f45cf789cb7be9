// What the user has done: undo, redo, and keeping it in the browser's storage.
// An action is { text, steps }. The state is always made afresh from all of them.

const STORAGE_KEY = `gcdbench-review-${PAGE.run}`;
let work = { done: [], undone: [], isExported: false };
let isStored = true;

const stepsOf = actions => actions.flatMap(action => action.steps);
const hasUnexportedWork = () => work.done.length > 0 && !work.isExported;

function act(text, ...steps) {
  const before = state.reasons;
  work.done.push({ text, steps });
  work.undone = [];
  changed();
  const examples = ROWS.filter(row => state.reasons[row] === EXAMPLE && before[row] === GUESS).length;
  tell(examples ? `${text} To keep this, ${counted(examples, "example")} will be exported too.` : text, true);
}

function undo() {
  if (!work.done.length) return;
  work.undone.push(work.done.pop());
  changed();
  tell(`Undone: ${work.undone.at(-1).text}`, false);
}

function redo() {
  if (!work.undone.length) return;
  work.done.push(work.undone.pop());
  changed();
  tell(work.done.at(-1).text, true);
}

function changed() {
  state = stateAfter(stepsOf(work.done));
  work.isExported = false;
  store();
  refresh();
}

function store() {
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(work));
    isStored = true;
  } catch {
    isStored = false;
  }
  warnOfStorage();
}

function restore() {
  let text;
  try {
    text = localStorage.getItem(STORAGE_KEY);
  } catch {
    isStored = false;
    return warnOfStorage();
  }
  if (text === null) return;
  try {
    const stored = JSON.parse(text);
    state = stateAfter(stepsOf(stored.done));
    work = { undone: [], ...stored };
  } catch {
    warn("damaged", "The work that this browser had saved is damaged, so the page starts afresh.");
  }
}

function warnOfStorage() {
  warn("storage", !isStored && "This browser's storage is full or switched off, so a reload would lose your latest work. Export your labels before you leave.");
}

addEventListener("beforeunload", event => {
  if (!isStored && hasUnexportedWork()) event.preventDefault();
});

// Two tabs of one page would otherwise overwrite each other's work.
addEventListener("storage", ({ key }) => {
  if (key !== STORAGE_KEY && key !== null) return;
  if (!isStored || localStorage.getItem(STORAGE_KEY) === null) return work.done.length && store();
  QUESTION.close();
  restore();
  refresh();
});
