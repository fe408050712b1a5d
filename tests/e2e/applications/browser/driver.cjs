// Drives AG-UI's official client. Each line in is a request, and each line out is what came of it.
const { HttpAgent } = require("@ag-ui/client");
const { createInterface } = require("node:readline");

const agents = new Map();
let warnings;
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {};

async function run({ name, config, add, parameters, hangUpAt }) {
  if (!agents.has(name)) agents.set(name, new HttpAgent(config));
  const agent = agents.get(name);
  agent.addMessages(add);
  const outcome = { events: [], warnings: (warnings = []) };
  const onEvent = ({ event }) => {
    outcome.events.push(event);
    if (event.type === hangUpAt) agent.abortRun();
  };
  try {
    outcome.result = (await agent.runAgent(parameters, { onEvent })).result;
  } catch (error) {
    outcome.error = error.message;
  }
  return { ...outcome, messages: agent.messages, interrupts: agent.pendingInterrupts };
}

(async () => {
  for await (const line of createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(await run(JSON.parse(line))));
  }
})();
