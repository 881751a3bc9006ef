for (const flame of document.querySelectorAll(".flame")) {
  const frames = [...flame.querySelectorAll(".frames a")];
  const place = (frame) => ["--x", "--w"].map((name) => Number(frame.style.getPropertyValue(name)));
  const zoom = ([start, width]) => {
    flame.style.setProperty("--start", start);
    flame.style.setProperty("--width", width);
  };
  flame.querySelector(".frames").onclick = ({ target }) => target.matches("a") && zoom(place(target));
  flame.querySelector("button").onclick = () => zoom([0, 1]);
  flame.querySelector("input").oninput = ({ target }) => {
    const wanted = target.value.toLowerCase();
    let share = 0;
    let reached = 0;
    for (const frame of frames) {
      const [start, width] = place(frame);
      // Frames come depth first, so one inside a match starts before that match's end.
      if (frame.classList.toggle("found", wanted !== "" && frame.textContent.toLowerCase().includes(wanted))) {
        share += Math.max(0, start + width - Math.max(start, reached));
        reached = Math.max(reached, start + width);
      }
    }
    flame.querySelector("output").value = wanted && `${(100 * share).toFixed(1)}% matches`;
  };
}
