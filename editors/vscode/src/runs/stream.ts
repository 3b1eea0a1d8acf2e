/** Sends one run to the server: in order, in batches, and never holding much of it. */
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { RunStart } from "../protocol";

export interface Receiver {
  notify(method: string, parameters: object): Promise<void>;
}

const BATCH_MILLISECONDS = 50;
/** How much output may wait for a slow server. Its start and its end matter most. */
export const BACKLOG_CHARACTERS = 8_000_000;

export class RunStream {
  private readonly runId = randomUUID();
  private sending: Promise<void>;
  private backlog = "";
  private ended = false;

  constructor(
    private readonly receiver: Receiver,
    start: RunStart | Promise<RunStart>,
  ) {
    this.sending = Promise.resolve(start).then((known) => this.send("runStarted", known));
  }

  write(text: string): void {
    if (this.ended || text === "") {
      return;
    }
    if (this.backlog === "") {
      this.sending = this.sending.then(() => this.flush());
    }
    this.backlog += text;
    if (this.backlog.length > BACKLOG_CHARACTERS) {
      const kept = BACKLOG_CHARACTERS / 4;
      this.backlog = `${this.backlog.slice(0, kept)}\n${this.backlog.slice(-kept)}`;
    }
  }

  async end(exitCode: number | undefined): Promise<void> {
    if (!this.ended) {
      this.ended = true;
      this.sending = this.sending.then(() => this.send("runEnded", { exitCode }));
    }
    await this.sending;
  }

  private async flush(): Promise<void> {
    await sleep(BATCH_MILLISECONDS);
    const text = this.backlog;
    this.backlog = "";
    await this.send("runOutput", { text });
  }

  private send(name: string, parameters: object): Promise<void> {
    return this.receiver.notify(`torchsleuth/${name}`, { runId: this.runId, ...parameters });
  }
}
