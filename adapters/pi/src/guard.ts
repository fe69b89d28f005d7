/** Asks `allow_call` before each tool call, and blocks one that is rejected. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Service } from "./service.ts";
import { chatCall, stateOf } from "./state.ts";

export function guard(pi: ExtensionAPI, service: Service): void {
  let before: object[] = [];
  let latest: string | undefined;

  pi.on("context", (event) => {
    before = stateOf(event.messages);
  });

  pi.on("tool_call", async (event, ctx) => {
    const call = { role: "assistant", tool_calls: [chatCall(event.toolCallId, event.toolName, event.input)] };
    const decision = await service.decide(ctx, "allow_call", [...before, call], { proposed: true });
    latest = decision?.id;
    if (decision?.approved === false) return { block: true, reason: decision.objection };
  });

  pi.registerCommand("jevharness-allow", {
    description: "Say whether the latest tool call should have been allowed: yes or no",
    handler: async (answer, ctx) => {
      if (!["yes", "no"].includes(answer)) return ctx.ui.notify("Use /jevharness-allow yes, or no.", "warning");
      if (!latest) return ctx.ui.notify("jevharness has no call to label.", "warning");
      await service.post(ctx, "label", { id: latest, answer: answer === "yes" });
    },
  });
}
