// Which names the next run's label reader takes as one class of their own. See data/label_marks.py.

const MARK = new RegExp(`^(${PAGE.marks})$`, "i");
const NUMBER = /^[+-]?(0|[1-9]\d*)([.,]\d*)?(e[+-]?\d{1,3})?$/i;
const THOUSANDS = /^[1-9]\d{0,2}([.,]\d{3})+$/;

const tidied = typed => typed.toWellFormed().normalize("NFC").replace(/[\s\p{Cc}]+/gu, " ").trim();
const bare = name => name.normalize("NFKC").replaceAll("\u2212", "-").trim();

/** What two spellings of one name share. Going through upper case makes ß equal to ss. */
function spellingOf(name) {
  return name.normalize("NFKC").replace(/[\u2018\u2019]/g, "'").replace(/[\u201c\u201d]/g, '"')
    .replace(/[\u2013\u2014]/g, "-").replace(/\p{C}/gu, "").toLowerCase().toUpperCase().replace(/\.+$/, "");
}

/** The numbers that a name may be read as. */
function readingsOf(name) {
  const text = bare(name);
  return [
    ...NUMBER.test(text) ? [Number(text.replace(",", "."))] : [],
    ...THOUSANDS.test(text) ? [Number(text.replace(/[.,]/g, ""))] : [],
  ];
}

const liveGroups = () => state.groups.filter(group => group.into === null);

function groupCalled(name) {
  const spelling = spellingOf(name);
  return liveGroups().find(group => spellingOf(titleOf(group)) === spelling);
}

/** Why a name cannot be given to `group`, or to a new group; or nothing if it can. */
function faultOf(name, group) {
  if (!spellingOf(name).trim() && !name.includes(".")) return "Type a name.";
  const readings = readingsOf(name);
  if (MARK.test(bare(name)) || readings.includes(-1) || readings.includes(-100)) {
    return `“${name}” could be read as “no label”. Choose another name.`;
  }
  if (/^(NEW-\d+|NONE OF THESE)$/.test(spellingOf(name))) return `“${name}” is how our tables say that a photo has no class. Choose another name.`;
  if (/^[[{]/.test(name)) return "A name that starts with a bracket could be read as a list. Leave the bracket out.";
  if (/^'[=+\-@]/.test(name)) return "A labels file would lose the first apostrophe. Leave it out.";
  const twin = liveGroups().find(other =>
    other !== group && other.name !== null && readingsOf(other.name).some(number => readings.includes(number)));
  if (twin) return `“${name}” could be read as the same number as “${twin.name}”. Choose another name.`;
}
