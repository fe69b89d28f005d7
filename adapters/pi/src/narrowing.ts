/** For each prompt, keeps pi's own tools and the few others that fit it best. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { Type } from "typebox";
import { positive, type Service } from "./service.ts";

const SHOW_ALL = "show_all_tools";
const CORE = ["read", "bash", "powershell", "edit", "write", "grep", "find", "ls"];

export function narrowing(pi: ExtensionAPI, service: Service): void {
  const k = positive("JEVHARNESS_MAX_TOOLS");
  if (!k) return;
  let hidden: string[] = [];

  const everything = () => [...new Set([...pi.getActiveTools(), ...hidden])].filter((name) => name !== SHOW_ALL);

  function hide(names: string[]): void {
    const shown = everything().filter((name) => !names.includes(name));
    hidden = names;
    pi.setActiveTools(names.length ? [...shown, SHOW_ALL] : shown);
  }

  pi.registerTool({
    name: SHOW_ALL,
    label: "Show all tools",
    description: "Some tools are hidden. Call this if none of those listed fits.",
    parameters: Type.Object({}),
    defaultActive: false,
    async execute() {
      const text = `Now also available: ${hidden.join(", ")}`;
      hide([]);
      return { content: [{ type: "text", text }], details: undefined };
    },
  });

  pi.on("before_agent_start", async (event, ctx) => {
    if (!("prompt" in event)) return;
    const names = everything().filter((name) => !CORE.includes(name));
    if (names.length <= k) return hide([]);
    const tools = pi
      .getAllTools()
      .filter((tool) => names.includes(tool.name))
      .map(({ name, description, parameters }) => ({ type: "function", function: { name, description, parameters } }));
    const kept = (await service.post<{ tools: string[] }>(ctx, "shortlist", { tools, query: event.prompt, k }))?.tools;
    hide(Array.isArray(kept) ? names.filter((name) => !kept.includes(name)) : []);
  });
}
