/** Asks `reflect` after a turn in which a tool failed, and steers the agent to think again if it fires. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Service } from "./service.ts";
import { stateOf } from "./state.ts";

const PROMPT = "Before your next call, say why that failed and what you will do differently.";

export function reflection(pi: ExtensionAPI, service: Service): void {
  let unreflected: string | undefined;

  pi.on("agent_end", () => {
    unreflected = undefined;
  });

  pi.on("turn_end", async (event, ctx) => {
    if (!event.toolResults.length) return;
    const failed = event.toolResults.some((result) => result.isError);
    // Reflection was called for if, without it, the agent failed again.
    if (unreflected) await service.post(ctx, "label", { id: unreflected, answer: failed });
    unreflected = undefined;
    const decision = failed ? await service.decide(ctx, "reflect", stateOf(event.context.contextMessages)) : undefined;
    // `fire` alone is also true when nothing was decided, and pi does not reflect by itself.
    if (decision?.decided && decision.fire) {
      pi.sendMessage({ customType: "jevharness", content: PROMPT, display: true }, { deliverAs: "steer" });
      await service.post(ctx, "taken", { id: decision.id, answer: true });
    } else {
      unreflected = decision?.id;
    }
  });
}
