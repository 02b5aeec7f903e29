// A feed asks the gateway for one thing, again and again. Each has its own pace, so a call that waits for a sick
// disk does not keep the verdict from saying so.

const hiddenSlowdown = 15;

export class Feed {
  // The last answer, which outlives a failure, and the failure if the last call was one.
  value;
  error;
  #load;
  #show;
  #every;
  #timer;
  #turn = 0;

  constructor({ load, show, every, limit }) {
    this.#load = load;
    this.#show = show;
    this.#every = every;
    this.limit = limit;
  }

  // Asks now. An answer to an earlier call that is still on its way is ignored.
  async refresh() {
    clearTimeout(this.#timer);
    const turn = ++this.#turn;
    const outcome = await this.#load(this).then((value) => ({ value, error: undefined }), (error) => ({ error }));
    if (turn !== this.#turn) return;
    this.#timer = setTimeout(() => this.refresh(), this.#every * (document.hidden ? hiddenSlowdown : 1));
    this.#show(Object.assign(this, outcome));
  }
}
