/* audiopy: speech to text and text to speech.
 *
 * Strings are UTF-8 and end with a zero byte. Any thread may call any function, and calls on one model may overlap.
 * `options` is NULL, or a JSON object of the model's options, such as {"language": "de"}.
 */
#ifndef AUDIOPY_H
#define AUDIOPY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A model, a transcript or speech. 0 is never a handle, and a freed one is never used again. */
typedef uint64_t audiopy_handle;

typedef enum {
    AUDIOPY_OK = 0,
    AUDIOPY_BAD_ARGUMENT = 1, /* a null pointer, a wrong handle, or an option that is not allowed */
    AUDIOPY_BAD_MODEL = 2,    /* missing, corrupt, made for the other task, or inference failed */
    AUDIOPY_BAD_AUDIO = 3,    /* cannot be read or written */
    AUDIOPY_FAILED = 4        /* anything else */
} audiopy_status;

/* `name` is a directory, a file or a download's id. With 0 threads, all usable cores work. */
audiopy_status audiopy_load(const char *name, int threads, audiopy_handle *model);

/* The same on a backend ("cpu", "cuda", "metal" or "auto"), and on one of its devices, numbered from 0. */
audiopy_status audiopy_load_on_device(const char *name, const char *backend, int device, int threads,
                                      audiopy_handle *model);

/* The same with `options` as a JSON object of "family", "backend", "device", "threads" and "precision". */
audiopy_status audiopy_load_with_options(const char *name, const char *options, audiopy_handle *model);

audiopy_status audiopy_transcribe(audiopy_handle model, const char *path, const char *options,
                                  audiopy_handle *transcript);

/* `samples` are mono, between -1 and 1. */
audiopy_status audiopy_transcribe_samples(audiopy_handle model, const float *samples, size_t count, int rate,
                                          const char *options, audiopy_handle *transcript);

/* `format` is "txt", "md", "srt", "vtt", "json", "jsonl", "tsv" or "rttm", or NULL for the words alone. The transcript
   owns `*text`. */
audiopy_status audiopy_text(audiopy_handle transcript, const char *format, const char **text);

/* `voice` is a preset's name or a file, or NULL for the model's default. */
audiopy_status audiopy_speak(audiopy_handle model, const char *text, const char *voice, const char *options,
                             audiopy_handle *speech);

/* The samples are mono. The speech owns `*samples`. */
audiopy_status audiopy_samples(audiopy_handle speech, const float **samples, size_t *count, int *rate);

/* The format follows the extension: .wav, .flac, .mp3, .ogg or .opus. */
audiopy_status audiopy_save(audiopy_handle speech, const char *path);

/* Sets `*truncated` to 1 if words may be missing or wrong in a transcript or speech, and to 0 otherwise. */
audiopy_status audiopy_truncated(audiopy_handle result, int *truncated);

/* The problems of a transcript or speech: a JSON array of objects with "start", "end", "reason" and "message".
 * The result owns `*json`. */
audiopy_status audiopy_problems(audiopy_handle result, const char **json);

/* Frees any handle and what it owns. Freeing 0 does nothing. */
audiopy_status audiopy_free(audiopy_handle handle);

/* Why this thread's last call failed, or "" if it did not. Valid until the thread's next call. */
const char *audiopy_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
