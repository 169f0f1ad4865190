import { streamEvents } from "./api.js";
import { getElement, attachBlob, createElement, showModels, showStatus } from "./dom.js";
import { Waveform } from "./waveform.js";

const player = getElement("player");
const waveform = new Waveform(getElement("waveform"), player);
let lines = [];
let abortController, recorder;

export function showRecognizers(models) {
  showModels("transcribing", "recognizer", models, (model) => {
    getElement("translating").hidden = !model.options.includes("translate");
    getElement("translate").checked = false;
  });
}

async function transcribeFile(file) {
  abortController?.abort();
  const { signal } = (abortController = new AbortController());
  showRecording(file);
  const form = new FormData();
  form.set("model", getElement("recognizer").value);
  form.set("response_format", "srt");
  form.set("stream", "true");
  form.set("file", file);
  const route = getElement("translate").checked ? "audio/translations" : "audio/transcriptions";
  try {
    for await (const event of streamEvents(route, form, signal)) {
      if (event.type === "transcript.text.delta") addLine(event);
      else showResult(file, event);
    }
  } catch (error) {
    if (signal.aborted) return;
    getElement("result").hidden = !lines.length;
    showStatus("progress", error);
  }
  getElement("cancel").hidden = true;
}

function showRecording(file) {
  lines = [];
  getElement("lines").replaceChildren();
  getElement("name").textContent = file.name;
  getElement("result").hidden = getElement("cancel").hidden = getElement("play").disabled = false;
  getElement("downloads").hidden = true;
  waveform.setFile(file);
  attachBlob(player, "src", file);
  showStatus("progress", "Transcribing…");
}

function addLine({ start, end, speaker, delta }) {
  const text = speaker == null ? delta.trim() : `Speaker ${speaker}: ${delta.trim()}`;
  const time = createElement("time", {}, formatTime(start));
  const button = createElement("button", {}, time, createElement("span", { dir: "auto" }, text));
  button.onclick = () => {
    player.currentTime = start;
    startPlayback();
  };
  lines.push({ start, end, button });
  getElement("lines").append(createElement("li", {}, button));
  showStatus("progress", `Transcribing… ${formatTime(end)}`);
}

function showResult(file, { text, subtitles, problems = [] }) {
  const contents = { txt: `${text}\n`, ...subtitles };
  for (const link of getElement("downloads").querySelectorAll("a")) {
    attachBlob(link, "href", new Blob([contents[link.dataset.format]]));
    link.download = `${file.name.replace(/\.[^.]*$/, "")}.${link.dataset.format}`;
  }
  getElement("downloads").hidden = !text;
  const statusText = text ? "Click a line to play from there." : "No speech was found.";
  const details = problems.map(({ start, end, message }) => `${formatTime(start)} to ${formatTime(end)}, ${message}`);
  const warning = new Error(`Words may be missing or wrong: ${details.join("; ")}.`);
  showStatus("progress", problems.length ? warning : statusText);
}

function formatTime(seconds) {
  return new Date(seconds * 1000).toISOString().slice(11, 19).replace(/^00:/, "").replace(/^0/, "");
}

function startPlayback() {
  if (!player.error) player.play();
}

function showPosition() {
  const now = player.currentTime;
  getElement("play").textContent = player.paused ? "Play" : "Pause";
  const hasDuration = Number.isFinite(player.duration);
  getElement("clock").textContent = hasDuration ? `${formatTime(now)} / ${formatTime(player.duration)}` : "";
  for (const { start, end, button } of lines) button.ariaCurrent = start <= now && now < end ? "true" : null;
}

async function toggleRecording() {
  if (recorder?.state === "recording") return recorder.stop();
  if (!isSecureContext) throw new Error("browsers record only on localhost or over HTTPS");
  getElement("record").disabled = true;
  const permissionRequest = navigator.mediaDevices.getUserMedia({ audio: true });
  const microphone = await permissionRequest.finally(() => (getElement("record").disabled = false));
  recorder = new MediaRecorder(microphone);
  recorder.onstart = recorder.onstop = () => {
    getElement("record").textContent = getElement("record").classList.toggle("recording") ? "Stop recording" : "Record";
  };
  recorder.ondataavailable = ({ data }) => {
    for (const track of microphone.getTracks()) track.stop();
    transcribeFile(new File([data], "Recording", { type: data.type }));
  };
  recorder.start();
}

player.ontimeupdate = player.onplay = player.onpause = player.onemptied = player.ondurationchange = showPosition;
player.onerror = () => {
  getElement("play").disabled = true;
  getElement("clock").textContent = "This browser cannot play it";
};
getElement("play").onclick = () => (player.paused ? startPlayback() : player.pause());
getElement("record").onclick = () => toggleRecording().catch((error) => showStatus("progress", error));
getElement("choose").onclick = () => getElement("file").click();
getElement("file").onchange = () => {
  transcribeFile(getElement("file").files[0]);
  getElement("file").value = ""; // so that the same file can be chosen again
};
getElement("cancel").onclick = () => {
  abortController.abort();
  getElement("cancel").hidden = true;
  showStatus("progress", "Cancelled.");
};

document.ondragover = document.ondragleave = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  const [file] = event.dataTransfer.files;
  if (event.type === "drop" && file && !getElement("transcribing").hidden) transcribeFile(file);
};
