// The frontend of upload.py. It decodes and downscales the image, however large the file.

// Halves repeatedly, since not every browser antialiases a larger reduction. Transparency becomes white.
function downscaleImage(image, longestSide) {
  const scale = Math.min(1, longestSide / Math.max(image.width, image.height));
  const step = Math.max(scale, Math.min(0.5, 4096 / Math.max(image.width, image.height)));
  const canvas = createCanvas(...[image.width, image.height].map((n) => Math.max(1, Math.round(n * step))));
  Object.assign(getContext2d(canvas), { fillStyle: "#fff", imageSmoothingQuality: "high" });
  getContext2d(canvas).fillRect(0, 0, canvas.width, canvas.height);
  getContext2d(canvas).drawImage(image, 0, 0, canvas.width, canvas.height);
  return step === scale ? canvas : downscaleImage(canvas, longestSide);
}

function addUpload(figure, model, [maxUploadSide, maxDisplaySide]) {
  const controls = appendElement("div", figure, { class: "stn-readout" });
  const input = appendElement("input", controls, { type: "file", accept: "image/*", hidden: "" });
  const button = appendElement("button", controls, { type: "button" });
  const status = appendElement("span", controls, { role: "status", class: "stn-status" });
  button.append("Your image…");
  status.append("Or drop one here.");

  function sendImage(image) {
    model.set("uploaded_image", downscaleImage(image, maxDisplaySide).toDataURL());
    model.save_changes();
    // As messages, which no notebook saves, and in chunks, since Jupyter limits their size.
    const base64 = image.toDataURL().split(",")[1];
    for (let offset = 0; offset < base64.length; offset += 1e6) {
      model.send({ offset, chunk: base64.slice(offset, offset + 1e6), length: base64.length });
    }
  }

  async function loadFile(file) {
    if (!file) return;
    const url = URL.createObjectURL(file);
    let image;
    try {
      image = downscaleImage(await loadImage(url), maxUploadSide);
      sendImage(image);
      status.textContent = file.name;
    } catch {
      status.textContent = image
        ? `The kernel has restarted. Run this cell again, then choose ${file.name}.`
        : `This browser cannot open ${file.name}. Try a JPEG or a PNG.`;
    }
    URL.revokeObjectURL(url);
    input.value = "";
  }
  button.addEventListener("click", () => input.click());
  input.addEventListener("change", () => loadFile(input.files[0]));
  for (const name of ["dragover", "drop"]) {
    figure.addEventListener(name, (event) => {
      event.preventDefault();
      event.stopPropagation();
      if (name === "drop") loadFile(event.dataTransfer.files[0]);
    });
  }
}
