/** The client of `jevharness serve`. Nothing here throws: with no answer, pi does what it would do alone. */

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";

export interface Decision {
  id: string;
  decided: boolean;
  answer: unknown;
  approved: boolean;
  objection: string;
  fire: boolean;
  sampled: boolean;
}

const FAILURES_BEFORE_PAUSE = 3;
const PAUSE_MS = 30_000;

export class Service {
  private readonly origin = (process.env.JEVHARNESS_URL || "http://127.0.0.1:8787").replace(/\/+$/, "");
  private readonly deadlineMs = positive("JEVHARNESS_DEADLINE_MS") ?? 2000;
  private readonly reported = new Set<string>();
  private failures = 0;
  private pausedUntil = 0;

  decide(ctx: ExtensionContext, point: string, state: unknown, more: object = {}): Promise<Decision | undefined> {
    return this.post(ctx, "decide", { point, state, episode: episodeOf(ctx), ...more });
  }

  async post<Answer>(ctx: ExtensionContext, path: string, body: object): Promise<Answer | undefined> {
    if (Date.now() < this.pausedUntil) return undefined;
    try {
      const response = await fetch(`${this.origin}/jevharness/${path}`, {
        method: "POST",
        headers: { "content-type": "application/json", "x-jevharness-key": process.env.JEVHARNESS_SERVE_KEY ?? "" },
        body: JSON.stringify(body),
        signal: AbortSignal.timeout(this.deadlineMs),
      });
      const text = await response.text();
      if (response.status === 400) {
        // The service is up. One point that is not configured must not silence the others.
        this.report(ctx, text);
        return undefined;
      }
      if (!response.ok) throw new Error(`status ${response.status}`);
      const answer = JSON.parse(text);
      this.failures = 0;
      return answer;
    } catch (error) {
      if (++this.failures >= FAILURES_BEFORE_PAUSE) this.pausedUntil = Date.now() + PAUSE_MS;
      this.report(ctx, `No answer from ${this.origin} (${error}). Start \`jevharness serve\`, or set JEVHARNESS_URL.`);
      return undefined;
    }
  }

  /** Says each problem once. */
  report(ctx: ExtensionContext, problem: string): void {
    if (this.reported.has(problem)) return;
    this.reported.add(problem);
    if (ctx.hasUI) ctx.ui.notify(`jevharness: ${problem}`, "warning");
    else console.error(`jevharness: ${problem}`);
  }
}

export function episodeOf(ctx: ExtensionContext): string {
  return process.env.JEVHARNESS_EPISODE || `pi ${ctx.sessionManager.getSessionId()}`;
}

export function positive(variable: string): number | undefined {
  const value = Math.floor(Number(process.env[variable]));
  return value > 0 && Number.isFinite(value) ? value : undefined;
}
