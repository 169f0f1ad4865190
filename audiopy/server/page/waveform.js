// Draws a recording's waveform with the playback position. A click seeks.

const SAMPLE_RATE = 8000;
const PEAK_COUNT = 2000;
// Browsers decode a whole recording into memory at once, so past these limits a plain bar is drawn.
const MAX_DURATION_SECONDS = 3600;
const MAX_FILE_BYTES = 700e6;

export class Waveform {
  #peaks = [];
  #file;

  constructor(canvas, player) {
    Object.assign(this, { canvas, player });
    new ResizeObserver(() => this.#drawWaveform()).observe(canvas);
    player.addEventListener("timeupdate", () => this.#drawWaveform());
    player.addEventListener("durationchange", () => this.#computePeaks());
    canvas.onclick = (event) => {
      if (Number.isFinite(player.duration)) player.currentTime = (event.offsetX / canvas.clientWidth) * player.duration;
    };
  }

  /** Resets the waveform for `file`. Call this when the player gets a new source. */
  setFile(file) {
    this.#file = file;
    this.#peaks = [];
    this.#drawWaveform();
  }

  async #computePeaks() {
    const file = this.#file;
    if (this.#peaks.length || file.size > MAX_FILE_BYTES || !(this.player.duration <= MAX_DURATION_SECONDS)) return;
    const decoder = new OfflineAudioContext(1, 1, SAMPLE_RATE);
    const buffer = await decoder.decodeAudioData(await file.arrayBuffer()).catch(() => null);
    if (!buffer || file !== this.#file) return;
    const peaks = new Float32Array(PEAK_COUNT);
    for (let channel = 0; channel < buffer.numberOfChannels; channel++) {
      const samples = buffer.getChannelData(channel);
      for (let index = 0; index < samples.length; index++) {
        const peakIndex = Math.floor((index * PEAK_COUNT) / samples.length);
        peaks[peakIndex] = Math.max(peaks[peakIndex], Math.abs(samples[index]));
      }
    }
    const maxPeak = Math.max(...peaks, 1e-3);
    this.#peaks = peaks.map((peak) => peak / maxPeak);
    this.#drawWaveform();
  }

  #drawWaveform() {
    const { canvas, player } = this;
    const width = (canvas.width = canvas.clientWidth * devicePixelRatio);
    const height = (canvas.height = canvas.clientHeight * devicePixelRatio);
    const context = canvas.getContext("2d");
    const barPitch = 4 * devicePixelRatio;
    context.fillStyle = getComputedStyle(canvas).color;
    for (let x = 0; x < width; x += barPitch) {
      const peaks = this.#peaks.slice((x / width) * PEAK_COUNT, ((x + barPitch) / width) * PEAK_COUNT + 1);
      const peak = Math.max(0.03, ...peaks);
      context.globalAlpha = x / width < player.currentTime / player.duration ? 1 : 0.35;
      context.fillRect(x, ((1 - peak) * height) / 2, barPitch / 2, peak * height);
    }
  }
}
