import { fetchApi, setApiKey } from "./api.js";
import { getElement, showStatus } from "./dom.js";
import { showSynthesizers } from "./speech.js";
import { showRecognizers } from "./transcription.js";

async function loadModels() {
  try {
    const { data } = await (await fetchApi("models")).json();
    showRecognizers(data.filter((model) => model.task === "asr"));
    showSynthesizers(data.filter((model) => model.task === "tts"));
    getElement("key-form").hidden = true;
    showStatus("connection", "");
  } catch (error) {
    if (error.status === 401 && getElement("key-form").hidden) getElement("key-form").hidden = false;
    else showStatus("connection", error);
  }
}

getElement("key-form").onsubmit = (event) => {
  event.preventDefault();
  setApiKey(getElement("key").value.trim());
  loadModels();
};

loadModels();
