import { openai } from "@ai-sdk/openai";
import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { generateObject, generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const traces = new NodeTracerProvider({
  resource: resourceFromAttributes({ "service.name": "shop", "service.version": "v2" }),
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
});
traces.register();

const inputSchema = z.object({ number: z.string() });
const tools = { find_parcel: tool({ inputSchema, execute: async () => "In the van." }) };

async function ask(scenario) {
  const call = {
    model: openai.chat("gpt-4o-mini"),
    prompt: `Where is my parcel? ${scenario}`,
    experimental_telemetry: { isEnabled: true },
  };
  if (scenario === "structured") {
    await generateObject({ ...call, schema: z.object({ reply: z.string() }) });
  } else if (scenario === "stream") {
    await streamText(call).consumeStream();
  } else {
    await generateText({ ...call, tools, stopWhen: stepCountIs(3) });
  }
}

for (const scenario of ["plain", "structured", "stream", "tools", "retry", "failure"]) {
  await trace.getTracer("shop").startActiveSpan("POST /ask", async (span) => {
    await ask(scenario).catch((error) => {
      if (scenario !== "failure") throw error;
    });
    span.end();
  });
  await traces.forceFlush();
}
