// Thumbnails, which come in packs: inside the page, or as scripts in the folder beside it.

const PACKS_KEPT = 32;
const packs = new Map();  // Promises by number, the least recently used first.
const arrived = new Map();
window.takePack = (number, text) => arrived.set(number, text);

function packText(number) {
  if (!PAGE.folder) return Promise.resolve(document.getElementById(`pack-${number}`).textContent);
  return new Promise(resolve => {
    const finish = () => {
      if (!arrived.has(number)) {
        warn("pictures", `Some pictures are missing. Keep the folder “${PAGE.folder}” beside this page, and reload.`);
      }
      resolve(arrived.get(number) ?? "");
      arrived.delete(number);
      script.remove();
    };
    const script = element("script", { src: `${PAGE.folder}/${PAGE.run}-${number}.js`, onload: finish, onerror: finish });
    document.head.append(script);
  });
}

function pack(number) {
  const promise = packs.get(number) ?? packText(number).then(text => text.split(" "));
  packs.delete(number);
  packs.set(number, promise);
  if (packs.size > PACKS_KEPT) packs.delete(packs.keys().next().value);
  return promise;
}

function picture(row, alt = "") {
  const image = element("img", { alt, draggable: "false" });
  const number = Math.floor(PAGE.pictures[row] / PAGE.packSize);
  const fill = async () => {
    const base64 = (await pack(number))[PAGE.pictures[row] % PAGE.packSize];
    if (base64) image.src = `data:image/webp;base64,${base64}`;
  };
  // Dragging the scroll bar passes hundreds of packs, which nobody will look at.
  if (packs.has(number) || !PAGE.folder) fill();
  else setTimeout(() => image.isConnected && fill(), 50);
  return image;
}

const strip = rows => element("div", { class: "pictures" }, rows.map(row => picture(row)));
const originalAddress = row => `${PAGE.originals}/${PAGE.files[row].split("/").map(encodeURIComponent).join("/")}`;
