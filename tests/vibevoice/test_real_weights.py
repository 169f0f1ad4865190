import os

import jiwer
import pytest

import audiopy

STORY = (
    "The ferry left the harbour a little after seven, and the town was soon only a line of roofs behind it. "
    "Most of the passengers went inside to find some coffee, but two children stayed on deck to count the gulls. "
)


@pytest.mark.skipif("AUDIOPY_VIBEVOICE_ASR" not in os.environ, reason="AUDIOPY_VIBEVOICE_ASR names no real model")
@pytest.mark.parametrize(("repeat_count", "min_duration_seconds"), [(1, 5), (7, 65)])
def test_the_real_recognizer_transcribes_the_real_synthesizer(repeat_count, min_duration_seconds):
    synthesizer = audiopy.load(os.environ.get("AUDIOPY_VIBEVOICE_TTS", "vibevoice-realtime"))
    speech = synthesizer.speak(STORY * repeat_count, voice=os.environ.get("AUDIOPY_VIBEVOICE_VOICE"))

    text = audiopy.load(os.environ["AUDIOPY_VIBEVOICE_ASR"]).transcribe((speech.samples, speech.sample_rate)).text

    normalize = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation(), jiwer.ReduceToListOfListOfWords()])
    assert len(speech.samples) >= min_duration_seconds * speech.sample_rate
    assert (
        jiwer.process_words(STORY * repeat_count, text, normalize, normalize).hits
        >= 0.8 * len(STORY.split()) * repeat_count
    )
