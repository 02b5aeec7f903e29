// A feed polls the gateway for one thing. Each has its own timer, so a call that waits for a hung disk does not hold up
// the status that reports it.

const hiddenSlowdown = 15;
// An answer that is this much later than it should be is not live.
const grace = 3000;
// A costly feed rests for this many times as long as its last call took, up to a limit.
const restFactor = 10;
const longestRest = 20_000;

export class Feed {
  // value is the last successful answer, at is when it came, and error is set if the latest call failed.
  value;
  at;
  error;
  #options;
  #timer;
  #call;
  #restsUntil = 0;
  #watched;

  // With no every, the feed asks only when it is told to. watch takes the status and the value, and picks what
  // cannot change without the value going out of date.
  constructor({ load, show, every, watch, costly = false }) {
    this.#options = { load, show, every, watch, costly };
  }

  get polls() {
    return this.#options.every !== undefined;
  }

  get loading() {
    return this.#call !== undefined;
  }

  get overdue() {
    return this.polls && Date.now() - this.at > this.#options.every + grace;
  }

  // Asks now, in place of any call that is on its way.
  async refresh() {
    this.stop();
    const { load, show, every, costly } = this.#options;
    const [cancel, began] = [new AbortController(), Date.now()];
    this.#call = cancel;
    const outcome = await load({ cancel }).then((value) => ({ value, at: Date.now(), error: undefined }), (error) => ({ error }));
    if (cancel !== this.#call) return;
    this.#call = undefined;
    const rest = costly && !outcome.error ? Math.min(restFactor * (Date.now() - began), longestRest) : 0;
    this.#restsUntil = Date.now() + rest;
    if (this.polls) this.#timer = setTimeout(() => this.refresh(), Math.max(rest, every * (document.hidden ? hiddenSlowdown : 1)));
    Object.assign(this, outcome);
    show();
  }

  // Asks ahead of time if what it watches has changed, so that a feed which is polled rarely still keeps up.
  notice(status) {
    const now = JSON.stringify([status.started, this.#options.watch?.(status, this.value)]);
    this.#watched ??= now;
    if (now === this.#watched || !this.polls || this.loading || Date.now() < this.#restsUntil) return;
    this.#watched = now;
    this.refresh();
  }

  stop() {
    clearTimeout(this.#timer);
    this.#call?.abort();
    this.#call = undefined;
  }
}
