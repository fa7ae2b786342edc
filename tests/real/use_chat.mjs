// Drives the class behind useChat. It reads a list of turns as JSON, and prints what each shows.
import { AbstractChat, DefaultChatTransport } from "ai";

class Chat extends AbstractChat {}

async function show({ id, action }) {
  const state = {
    status: "ready",
    messages: [],
    pushMessage: (message) => state.messages.push(message),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => (state.messages[index] = message),
    snapshot: structuredClone,
  };
  const shown = { calls: [] };
  const api = process.argv[2];
  const chat = new Chat({
    id,
    state,
    transport: new DefaultChatTransport({ api }),
    onToolCall: ({ toolCall }) => void shown.calls.push(toolCall.input),
    onFinish: ({ finishReason }) => (shown.finish = finishReason),
    // The server sends a data part at the moment when the user is to act.
    onData: () => {
      if (action === "leave") chat.stop();
      if (action === "cancel") fetch(`${api}/${id}/stream`, { method: "DELETE" });
      if (action === "resume") fetch(`${api}/go`, { method: "POST" });
    },
  });
  await (action === "resume" ? chat.resumeStream() : chat.sendMessage({ text: "Hi" }));
  const parts = chat.messages.filter((m) => m.role === "assistant").flatMap((m) => m.parts);
  return { ...shown, status: chat.status, error: chat.error?.message ?? null, parts };
}

const results = [];
for (const turn of JSON.parse(process.argv[3])) results.push(await show(turn));
console.log(JSON.stringify(results));
