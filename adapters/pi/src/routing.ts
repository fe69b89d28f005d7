/** The model `jevharness/auto`, which asks `route` before each request. */

import type { Api, AssistantMessage, Message, Model } from "@earendil-works/pi-ai";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { isDeepStrictEqual } from "node:util";
import type { Service } from "./service.ts";
import { callsOf, stateOf } from "./state.ts";

const REPLY_TOKENS = 200;
const SAMPLE_DEADLINE_MS = 30_000;

export function routing(pi: ExtensionAPI, service: Service): void {
  const { JEVHARNESS_STRONG_MODEL: strongName, JEVHARNESS_CHEAP_MODEL: cheapName = "" } = process.env;
  if (!strongName) return;
  let sample: { id: string; reply: Promise<AssistantMessage | undefined> } | undefined;

  pi.registerVirtualModel({
    provider: "jevharness",
    id: "auto",
    name: "Routed by jevharness",
    thinkingLevels: ["off", "low", "medium", "high"],
    async route({ reason, messages, thinkingLevel }, ctx) {
      const [strong, cheap] = [find(ctx, strongName), find(ctx, cheapName)];
      if (!strong) throw new Error(`JEVHARNESS_STRONG_MODEL: there is no ${strongName}. See \`pi --list-models\`.`);
      if (!cheap) service.report(ctx, `JEVHARNESS_CHEAP_MODEL: there is no "${cheapName}". See \`pi --list-models\`.`);
      if (!cheap || reason === "retry" || reason === "direct") return { model: strong, thinkingLevel };
      const decision = await service.decide(ctx, "route", stateOf(messages));
      if (decision?.sampled) {
        const options = { signal: AbortSignal.timeout(SAMPLE_DEADLINE_MS) };
        const ask = async () => ctx.modelRegistry.streamSimple(cheap, { messages: [...messages] }, options).result();
        sample = { id: decision.id, reply: ask().catch(() => undefined) };
      }
      const easy = decision?.answer === true && switchPays(strong, cheap, messages);
      return { model: easy ? cheap : strong, thinkingLevel };
    },
  });

  pi.on("turn_end", async ({ message }, ctx) => {
    const asked = sample;
    sample = undefined;
    // Two texts cannot be compared.
    if (!asked || message.role !== "assistant" || !callsOf(message).length) return;
    const reply = await asked.reply;
    if (!reply || reply.stopReason === "error" || reply.stopReason === "aborted") return;
    const [served, sampled] = [message, reply].map((each) => callsOf(each).map((call) => [call.name, call.arguments]));
    await service.post(ctx, "label", { id: asked.id, answer: isDeepStrictEqual(served, sampled) });
  });
}

function find(ctx: ExtensionContext, name: string): Model<Api> | undefined {
  const [provider, ...id] = name.split("/");
  return ctx.modelRegistry.find(provider, id.join("/"));
}

/** The cheap model reads afresh what the strong one has in its cache, which can cost more than the reply saves. */
function switchPays(strong: Model<Api>, cheap: Model<Api>, messages: readonly Message[]): boolean {
  const last = messages.findLast((each): each is AssistantMessage => each.role === "assistant" && each.model === strong.id);
  const cached = last ? last.usage.cacheRead + last.usage.cacheWrite : 0;
  return cached * (cheap.cost.input - strong.cost.cacheRead) <= REPLY_TOKENS * (strong.cost.output - cheap.cost.output);
}
