import { streamEvents } from "./api.js";
import { getElement, attachBlob, fillSelect, showModels, showStatus } from "./dom.js";

let abortController;

export function showSynthesizers(models) {
  showModels("speaking", "speaker", models, (model) => fillSelect("voice", model.voices));
}

function describeProblems(problems) {
  return problems.length ? `The speech was ${problems.map((problem) => problem.message).join("; ")}.` : "";
}

getElement("speaking").onsubmit = async (submission) => {
  submission.preventDefault();
  abortController?.abort();
  const { signal } = (abortController = new AbortController());
  const [model, voice, input] = ["speaker", "voice", "text"].map((id) => getElement(id).value);
  const request = { model, voice, input, stream_format: "sse" };
  const parts = [];
  showStatus("speech-status", "Making speech…");
  try {
    for await (const event of streamEvents("audio/speech", JSON.stringify(request), signal)) {
      if (event.audio) parts.push(Uint8Array.from(atob(event.audio), (byte) => byte.charCodeAt(0)));
      else showStatus("speech-status", describeProblems(event.problems ?? []));
    }
    attachBlob(getElement("speech"), "src", new Blob(parts, { type: "audio/mpeg" }));
    getElement("speech").hidden = false;
    await getElement("speech").play();
  } catch (error) {
    if (!signal.aborted) showStatus("speech-status", error);
  }
};
