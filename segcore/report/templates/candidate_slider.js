// Steps through a method's candidates, and shows the command-line option that selects each.

class CandidateSlider {
  // `record` is a CandidateSlider of candidate_slider.py, whose `option_keys` index `options`.
  constructor(element, record, options, onChange) {
    Object.assign(this, { element, record, options, onChange });
    this.input = queryOne("input", element);
    this.input.oninput = () => this.#setIndex(this.index);
    queryOne(".reset", element).onclick = () => this.#setIndex(record.selected_index);
    for (const button of queryAll("[data-step]", element)) {
      button.onclick = () => this.#setIndex(this.index + Number(button.dataset.step));
    }
    this.#addPointerHandlers(queryOne(".track", element));
    this.#updateText();
  }

  get index() {
    return this.input.valueAsNumber;
  }

  // Whether it shows another candidate than the run's result.
  get isChanged() {
    return !this.element.hidden && this.index !== this.record.selected_index;
  }

  #setIndex(index) {
    this.input.value = index;
    this.#updateText();
    this.onChange();
  }

  #updateText() {
    const option = this.isChanged || this.record.is_exact ? this.options[this.record.option_keys[this.index]] : "";
    queryOne("code", this.element).textContent = option;
    queryOne(".copyable", this.element).classList.toggle("empty", !option);
    queryOne(".reset", this.element).textContent = this.isChanged ? "Reset to the result" : "This run's result";
    this.element.classList.toggle("changed", this.isChanged);
    this.element.style.setProperty("--position", this.index / this.input.max);
    this.input.ariaValueText = option || "This run's result";
  }

  // The range input takes only keyboard events, since touch scrolling across it would change it.
  #addPointerHandlers(track) {
    const moveToPointer = (event) => {
      this.input.focus({ preventScroll: true });
      const index = Math.round((getEventPoint(track, event)[0] / track.clientWidth) * this.input.max);
      if (index !== this.index) this.#setIndex(index);
    };
    let dragStart = null;
    track.onclick = moveToPointer;
    track.onpointerdown = (event) => {
      dragStart = event;
      track.setPointerCapture(event.pointerId);
    };
    track.onlostpointercapture = () => (dragStart = null);
    track.onpointermove = (event) => {
      if (dragStart && Math.abs(event.x - dragStart.x) > Math.abs(event.y - dragStart.y) + 3) moveToPointer(event);
    };
  }
}
