/** From pi's messages to the chat messages that jevharness takes as a state. */

import type { Message, ToolCall } from "@earendil-works/pi-ai";

// jevharness reads only the user's request and the latest messages, and only both ends of each.
const RECENT = 16;
const END = 1000;

export function stateOf(messages: readonly { role: string }[]): object[] {
  const spoken = messages.filter((each): each is Message => ["user", "assistant", "toolResult"].includes(each.role));
  const request = spoken.slice(0, -RECENT).filter((message) => message.role === "user").slice(0, 1);
  return [...request, ...spoken.slice(-RECENT)].map(asChat);
}

export function callsOf(message: Message): ToolCall[] {
  return message.role === "assistant" ? message.content.filter((part) => part.type === "toolCall") : [];
}

export function chatCall(id: string, name: string, input: unknown): object {
  return { id, type: "function", function: { name, arguments: JSON.stringify(input) } };
}

function asChat(message: Message): object {
  const content = textOf(message);
  if (message.role === "toolResult") return { role: "tool", tool_call_id: message.toolCallId, content };
  const calls = callsOf(message).map((call) => chatCall(call.id, call.name, call.arguments));
  return { role: message.role, content, ...(calls.length ? { tool_calls: calls } : {}) };
}

function textOf({ content }: Message): string {
  const text =
    typeof content === "string" ? content : content.map((part) => (part.type === "text" ? part.text : "")).join("");
  // A cut may split a surrogate pair, and half of one is not valid JSON to the service.
  return (text.length > 2 * END ? `${text.slice(0, END)} … ${text.slice(-END)}` : text).toWellFormed();
}
