// The dialogs that ask for a name or a group.

const QUESTION = document.getElementById("question");
const MOST_CHOICES = 40;

function ask(title, ...content) {
  QUESTION.replaceChildren(
    element("div", { class: "heading" }, element("h2", { id: "question-title" }, title), button("Close", () => QUESTION.close())),
    ...content.filter(Boolean));
  QUESTION.showModal();
}

const textBox = (label, attributes = {}) =>
  element("input", { type: "text", maxlength: 200, autocomplete: "off", "aria-label": label, placeholder: label, ...attributes });
const faultLine = () => element("p", { class: "fault", role: "alert" });
const checkBox = (text, attributes = {}) => element("label", { class: "check" }, element("input", { type: "checkbox", ...attributes }), text);

function form(submit, ...content) {
  return element("form", { onsubmit: event => { event.preventDefault(); submit(); } }, content);
}

/** The group that a typed name means, or else the name of a new one, or else why it is neither. */
function destination(typed) {
  const name = tidied(typed), group = name && groupCalled(name);
  return group ? { group } : { name, fault: faultOf(name) };
}

/** Shows which of the model's guesses a step would turn into labels, and offers to label them all. */
function labelOffer(group, steps) {
  const { reasons } = stateAfter([...stepsOf(work.done), ...steps]);
  const examples = group.rows.filter(row => reasons[row] === EXAMPLE);
  const guesses = group.rows.filter(row => [GUESS, EXAMPLE].includes(state.reasons[row]));
  const all = checkBox(`I have checked this group: confirm all ${counted(group.rows.length, "photo")}`);
  return {
    box: element("div", {},
      examples.length > 0 && [element("p", { class: "soft" }, "These examples get the label, and carry it to the next run."), strip(examples.slice(0, 6))],
      guesses.length > 0 && all),
    steps: () => all.control.checked ? [placing(guesses, group.id)] : [],
  };
}

function merge(group, into, steps) {
  act(`Merged ${titleOf(group)} into ${titleOf(into)}.`, ...steps, ["merge", group.id, into.id]);
}

function askForName(group, typed = group.name ?? "") {
  const offer = labelOffer(group, [["name", group.id, ""]]), fault = faultLine();
  const box = textBox("Name", { value: typed, oninput: explain }), save = element("button", { class: "main" });
  const namesake = () => {
    const { group: other } = destination(box.value);
    return other !== group && other?.name != null ? other : null;
  };
  function explain() {
    fault.textContent = "";
    save.textContent = namesake() ? `Merge into ${titleOf(namesake())}` : "Save name";
  }
  function submit() {
    const name = tidied(box.value), other = namesake();
    if (!other && name !== group.name && (fault.textContent = faultOf(name, group) ?? "")) return;
    QUESTION.close();
    if (other) merge(group, other, offer.steps());
    else act(`Named ${titleOf(group)} “${name}”.`, ...offer.steps(), ["name", group.id, name]);
  }
  explain();
  ask(`Name ${titleOf(group)}`, form(submit, box, fault, offer.box, element("div", { class: "actions" }, save)));
  box.focus();
  box.select();
}

/** A list of groups that typing narrows. With `canAdd`, a name that no group has makes a new one. */
function askForGroup(title, { except, canAdd, more }, choose) {
  const box = textBox(canAdd ? "Find a group, or type a new name" : "Find a group", { oninput: list });
  const choices = element("div", { class: "choices" }), fault = faultLine();
  function pick(choice) {
    if ((fault.textContent = choice.fault ?? "")) return;
    QUESTION.close();
    choose(choice);
  }
  function list() {
    const typed = destination(box.value), spelling = spellingOf(tidied(box.value));
    const fitting = state.shown.filter(group => group !== except && spellingOf(titleOf(group)).includes(spelling));
    fitting.sort((a, b) => (b === typed.group) - (a === typed.group) || (a.name === null) - (b.name === null));
    const groups = fitting.slice(0, MOST_CHOICES).map(group =>
      button([strip(typicalOf(group, 2)), element("b", {}, titleOf(group)), soft(counted(group.rows.length, "photo"))], () => pick({ group })));
    const add = canAdd && !typed.group && (typed.name
      ? button(`New group “${typed.name}”`, () => pick(typed), { class: "add" })
      : button("New group without a name", () => pick({ name: null }), { class: "add" }));
    const rest = fitting.length > MOST_CHOICES && soft(`Type to find ${counted(fitting.length - MOST_CHOICES, "other group")}.`);
    choices.replaceChildren(...(typed.name ? [...groups, add, rest] : [add, ...groups, rest]).filter(Boolean));
    fault.textContent = choices.children.length ? "" : "No other group has such a name.";
  }
  function walk(event) {
    const stops = [box, ...choices.querySelectorAll("button")], step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    stops[stops.indexOf(document.activeElement) + step]?.focus();
  }
  list();
  // Enter takes the first choice, which is marked while there is text.
  const submit = () => tidied(box.value) && choices.querySelector("button")?.click();
  ask(title, element("div", { onkeydown: walk }, form(submit, box), fault, choices), more);
  if (!PHONE.matches) box.focus();  // A phone's keyboard would hide the list.
}

function askWhereToMove(rows) {
  askForGroup(`Move ${counted(rows.length, "photo")} to`, { except: view.group, canAdd: true }, choice => movePhotos(rows, choice));
}

function askWhereToMerge(group) {
  const offer = labelOffer(group, [["name", group.id, ""]]);
  askForGroup(`Merge ${titleOf(group)} into`, { except: group, more: offer.box }, choice => merge(group, choice.group, offer.steps()));
}
