/**
 * One thing in a run's tree. Its `type` is "run", "model", "tool", "step", "request", "handoff", "message", "note" or
 * "alert". It has one or more attempts, each with its own times and result. Its id is the seq of its first event.
 */
export class Node {
  children = [];
  attempts = [];

  constructor(parent, event, type) {
    Object.assign(this, { id: event.seq, type, name: type, parent, path: event.path });
    parent?.children.push(this);
  }

  get last() {
    return this.attempts.at(-1);
  }

  get status() {
    return this.last.status;
  }

  /** Whether it ran the user's code, which may have changed the world. A delegation only runs a member. */
  get hasOwnEffect() {
    return this.type === "step" || (this.type === "tool" && !this.delegate);
  }

  open(event, fields) {
    if (this.last) this.last.end ??= event.time;
    this.attempts.push({ seq: event.seq, start: event.time, status: "running", ...fields });
  }

  close(event, status, fields) {
    if (!this.last) this.open(event);
    // A resume can finish a failed call without starting it again, as when only its hook had raised.
    else if (this.last.error && status === "completed") this.open(event, { seq: this.last.seq });
    this.last.end ??= event.time;
    Object.assign(this.last, { status }, fields);
  }

  elapsed(now) {
    return this.attempts.reduce((sum, { start, end = now }) => sum + Math.max(0, end - start), 0);
  }

  /** This node and all beneath it, each before its children. */
  walk(found = []) {
    found.push(this);
    for (const child of this.children) child.walk(found);
    return found;
  }
}
