import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { guard } from "./guard.ts";
import { narrowing } from "./narrowing.ts";
import { reflection } from "./reflection.ts";
import { routing } from "./routing.ts";
import { episodeOf, Service } from "./service.ts";

export default function (pi: ExtensionAPI): void {
  const service = new Service();
  for (const feature of [guard, reflection, narrowing, routing]) feature(pi, service);

  pi.registerCommand("jevharness-outcome", {
    description: "Record how this session's task ended: success or failure",
    handler: async (outcome, ctx) => {
      if (!["success", "failure"].includes(outcome)) {
        return ctx.ui.notify("Use /jevharness-outcome success, or failure.", "warning");
      }
      await service.post(ctx, "outcome", { episode: episodeOf(ctx), success: outcome === "success" });
    },
  });
}
