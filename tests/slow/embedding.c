/* Uses the library as a host program does: through dlopen, with no Python of its own. Prints name=value lines. */
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <stdio.h>

#include "audiopy.h"

#define CALL(name) ((__typeof__(&audiopy_##name))dlsym(library, "audiopy_" #name))

static void *library;
static audiopy_handle recognizer;

static void print_status(const char *name, audiopy_status status) {
    printf("%s=%d %s\n", name, status, CALL(last_error)());
}

static void *transcribe_file(void *path) {
    audiopy_handle transcript;
    const char *text = "";
    CALL(transcribe)(recognizer, path, NULL, &transcript);
    CALL(text)(transcript, NULL, &text);
    return (void *)text;
}

int main(int argument_count, char **arguments) {
    enum { LIBRARY = 1, RECOGNIZER, CLIP, RAW_CLIP, SYNTHESIZER, SPEECH_PATH, ARGUMENT_COUNT };
    if (argument_count != ARGUMENT_COUNT || !(library = dlopen(arguments[LIBRARY], RTLD_NOW | RTLD_LOCAL))) return 2;
    audiopy_handle transcript = 7, synthesizer, speech;
    const char *text;
    int truncated, sample_rate;

    print_status("bad_model", CALL(load)("no/such/modèl", 0, &recognizer));
    audiopy_status loaded = CALL(load)(arguments[RECOGNIZER], 0, &recognizer);
    print_status("load", loaded);
    if (loaded != AUDIOPY_OK) return 3;
    printf("locale=%s\n", setlocale(LC_CTYPE, NULL));

    print_status("bad_path", CALL(transcribe)(recognizer, "no/such/clip.wav", NULL, &transcript));
    printf("handle_after_failure=%d\n", (int)transcript);
    print_status("null_path", CALL(transcribe)(recognizer, NULL, NULL, &transcript));
    print_status("bad_json", CALL(transcribe)(recognizer, arguments[CLIP], "[", &transcript));
    print_status("bad_option", CALL(transcribe)(recognizer, arguments[CLIP], "{\"cancel\": 1}", &transcript));
    print_status("wrong_task", CALL(speak)(recognizer, "Hello.", NULL, NULL, &speech));
    print_status("wrong_handle", CALL(text)(recognizer, NULL, &text));

    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, transcribe_file, arguments[CLIP]);
    for (int i = 0; i < 2; i++) {
        void *thread_text;
        pthread_join(threads[i], &thread_text);
        printf("thread%d=%s\n", i, (char *)thread_text);
    }

    static float clip[1 << 20];
    size_t length = fread(clip, sizeof *clip, 1 << 20, fopen(arguments[RAW_CLIP], "rb"));
    CALL(transcribe_samples)(recognizer, clip, length, 16000, NULL, &transcript);
    CALL(text)(transcript, NULL, &text);
    const char *subtitles;
    CALL(text)(transcript, "vtt", &subtitles);
    CALL(truncated)(transcript, &truncated);
    printf("samples=%s\nvtt=%.6s\ntruncated=%d\n", text, subtitles, truncated);
    CALL(problems)(transcript, &text);
    printf("problems=%s\n", text);
    print_status("bad_format", CALL(text)(transcript, "doc", &text));
    print_status("free", CALL(free)(transcript));
    print_status("free_again", CALL(free)(transcript));

    print_status("bad_device", CALL(load_on_device)(arguments[RECOGNIZER], "portable", 1, 1, &recognizer));
    CALL(load_on_device)(arguments[RECOGNIZER], "portable", 0, 1, &recognizer);
    printf("on_device=%s\n", (char *)transcribe_file(arguments[CLIP]));

    print_status("bad_load_option", CALL(load_with_options)(arguments[RECOGNIZER], "{\"thread\": 1}", &recognizer));
    const char *load_options = "{\"precision\": \"float\"}";
    print_status("bad_precision", CALL(load_with_options)(arguments[RECOGNIZER], load_options, &recognizer));
    CALL(load_with_options)(arguments[RECOGNIZER], "{\"family\": \"vibeasr\", \"threads\": 1}", &recognizer);
    printf("with_options=%s\n", (char *)transcribe_file(arguments[CLIP]));

    const float *samples;
    CALL(load)(arguments[SYNTHESIZER], 1, &synthesizer);
    const char *options = "{\"max_tokens\": 2}";
    print_status("speak", CALL(speak)(synthesizer, "Hello there, how are you?", "voice", options, &speech));
    CALL(free)(synthesizer);
    CALL(samples)(speech, &samples, &length, &sample_rate);
    CALL(truncated)(speech, &truncated);
    printf("speech=%zu %d %d %.9g\n", length, sample_rate, truncated, samples[length - 1]);
    CALL(problems)(speech, &text);
    printf("speech_problems=%s\n", text);
    print_status("save", CALL(save)(speech, arguments[SPEECH_PATH]));
    return dlclose(library);
}
