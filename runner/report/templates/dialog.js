const dialog = document.querySelector("dialog");
dialog.querySelector("button").addEventListener("click", () => dialog.close());
dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close()); // The backdrop.

function openDialog(title, ...content) {
  dialog.querySelector("h2").textContent = title;
  dialog.lastElementChild.replaceChildren(...content);
  dialog.showModal();
}

function asPng(image, factor) {
  const canvas = make("canvas", { width: factor * image.naturalWidth, height: factor * image.naturalHeight });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL();
}

// Every figure is offered as a PNG, since some slide programs take no SVG.
function openFigure(button) {
  const { file, src = button.firstElementChild.src } = button.dataset;
  const [, stem, kind] = file.match(/(.*)\.(.*)/);
  const link = (href, ending) => make("a", { href, download: `${stem}.${ending}`, class: "action" }, `Save as ${ending.toUpperCase()}`);
  const image = make("img", { src, alt: file, class: "large" });
  const links = make("p", { class: "links" }, ...(kind === "svg" ? [link(src, kind)] : []));
  image.addEventListener("load", () => links.append(link(asPng(image, kind === "svg" ? 1.5 : 1), "png")));
  openDialog(file, links, image, make("p", { class: "lead" }, button.nextElementSibling?.textContent ?? ""));
}
