const dialog = document.querySelector("dialog");
dialog.querySelector("button").addEventListener("click", () => dialog.close());
dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close()); // The backdrop.

function openDialog(title, ...content) {
  dialog.querySelector("h2").textContent = title;
  dialog.lastElementChild.replaceChildren(...content);
  dialog.showModal();
}

function asPng(image) {
  const canvas = make("canvas", { width: 1.5 * image.naturalWidth, height: 1.5 * image.naturalHeight });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL();
}

function openFigure(button) {
  const { file, src = button.firstElementChild.src } = button.dataset;
  const [, stem, kind] = file.match(/(.*)\.(.*)/);
  const link = (href, ending) => make("a", { href, download: `${stem}.${ending}`, class: "action" }, `Save as ${ending.toUpperCase()}`);
  const image = make("img", { src, alt: file, class: "large" });
  const links = make("p", { class: "links" }, link(src, kind));
  // Some slide programs take no SVG.
  if (kind === "svg") image.addEventListener("load", () => links.append(link(asPng(image), "png")));
  openDialog(file, links, image, make("p", { class: "lead" }, button.nextElementSibling?.textContent ?? ""));
}
