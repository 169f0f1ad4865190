/* Embeds the Python interpreter that built the library in a host program that need not use Python itself. */
#include <dlfcn.h>
#include <pthread.h>

#include "audiopy.h"

static _Thread_local char last_error[2048];
static const char *startup_error;

const char *audiopy_last_error(void) { return last_error; }

static void set_last_error(const char *message) { snprintf(last_error, sizeof last_error, "%s", message); }

/* cffi's own initialization would locate Python through the host's PATH and PYTHONHOME, miss the virtual environment,
 * and change the host's locale. */
static PyStatus initialize_python(void) {
    PyPreConfig preconfig;
    PyPreConfig_InitIsolatedConfig(&preconfig);
    preconfig.utf8_mode = 1;
    PyStatus status = Py_PreInitialize(&preconfig);
    if (PyStatus_Exception(status)) return status;

    PyConfig config;
    PyConfig_InitIsolatedConfig(&config);
    config.isolated = 0;
    config.user_site_directory = USER_SITE_DIRECTORY;
    status = PyConfig_SetBytesString(&config, &config.executable, PYTHON_EXECUTABLE);
    if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    return status;
}

static void start_python(void) {
    /* Extension modules resolve Python's symbols globally, but the host may have loaded this library RTLD_LOCAL. */
    Dl_info libpython;
    if (dladdr((void *)Py_IsInitialized, &libpython))
        dlopen(libpython.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);

    if (!Py_IsInitialized()) {
        if (PyStatus_Exception(initialize_python())) {
            startup_error = "Python did not start: build the library again, in the environment that contains audiopy";
            return;
        }
        PyEval_SaveThread();
    }
    if (cffi_start_python())
        startup_error = "audiopy could not be imported: build the library again, in the environment that contains it";
}

/* Without this check a failed initialization would make every call return 0, which is AUDIOPY_OK. */
static int begin_call(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_python);
    set_last_error(startup_error ? startup_error : "");
    return !startup_error;
}
